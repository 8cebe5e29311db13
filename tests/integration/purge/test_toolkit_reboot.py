"""No container outlives the runtime that started it, and a driver that stays outlives the reboot."""

from lab import packages
from lab.debs import Deb
from support.apt_host import ids

TOOLKIT = {"components": ["toolkit"]}
REBOOTED = """
echo 00000000-1111-4222-8333-000000000002 >/tmp/next-boot
mount --bind /tmp/next-boot /proc/sys/kernel/random/boot_id
"""


def outcome(result):
    return result["changed"], result["reboot_required"]


def test_the_toolkit_alone_takes_one_reboot_however_the_purge_is_cut_off(host):
    assert outcome(host.purge(**TOOLKIT)) == (False, False)
    runtime = {"/usr/bin/nvidia-container-runtime": "#!/bin/sh\n"}
    host.install([Deb("nvidia-container-toolkit-base", "1", "", runtime, {"postrm": "[ ! -e /tmp/fault ]"})])
    assert outcome(host.purge(check_mode=True, **TOOLKIT)) == (True, True)

    host.snapshot("save", **TOOLKIT)
    host.write({"/tmp/fault": ""})
    host.purge(fails=True, **TOOLKIT)
    assert ids(host.snapshot("discard", fails=True)) == ["snapshot-needed"]
    assert not host.path("/usr/bin/nvidia-container-runtime").exists()
    host.path("/tmp/fault").unlink()

    assert outcome(host.purge(**TOOLKIT)) == (True, True)
    assert outcome(host.purge(**TOOLKIT)) == (False, True)
    assert outcome(host.purge(before=REBOOTED, **TOOLKIT)) == (False, False)
    host.purge(before=REBOOTED, operation="verify", verify_timeout=0, **TOOLKIT)


def test_a_driver_that_stays_must_come_back(gpu_host):
    host, newer = gpu_host, "99.0.0-1-generic"
    host.install(packages.kernel(newer))
    assert ids(host.purge(operation="rehearse", **TOOLKIT)) == ["next-boot-no-driver"]
    refusal = host.purge(fails=True, **TOOLKIT)
    assert ids(refusal) == ["next-boot-no-driver"]
    assert "nvidia-container-toolkit" in host.packages()

    host.sh(f"dkms install nvidia/{packages.HOST_DRIVER} -k {newer}")
    assert outcome(host.purge(**TOOLKIT)) == (True, True)

    verify = {"before": REBOOTED, "operation": "verify", "verify_timeout": 0, **TOOLKIT}
    host.write({"/usr/bin/nvidia-smi": "#!/bin/sh\necho No devices were found; exit 6\n"})
    assert "The host driver doesn't work" in host.purge(fails=True, **verify)["msg"]
    host.write({"/usr/bin/nvidia-smi": "#!/bin/sh\necho GPU 0: NVIDIA L4\n"})
    host.purge(**verify)


def test_a_restore_that_removes_a_later_toolkit_reboots(host):
    host.snapshot("save", **TOOLKIT)
    host.install([Deb("nvidia-container-toolkit-base", "1", "", {"/usr/bin/nvidia-container-runtime": "#!/bin/sh\n"})])
    assert outcome(host.snapshot("restore")) == (True, True)
    assert outcome(host.snapshot("restore", before=REBOOTED)) == (False, False)

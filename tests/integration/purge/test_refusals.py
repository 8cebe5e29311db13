"""Each refusal names its cause and leaves the host as it was."""

import json

import pytest

from lab import packages
from lab.debs import Deb
from support.apt_host import SNAPSHOT, ids

DRIVER = Deb("nvidia-utils-570", "570.172.08-1", files=packages.driver_files("570.172.08"))


def refused(host, **arguments):
    before = host.state()
    result = host.purge(fails=True, **arguments)
    assert host.state() == before
    assert not host.path("/var/lib/gpuops-nvidia/work").exists()
    return result


def test_all_problems_come_at_once(host):
    host.install(
        [DRIVER, Deb("trainer", "1", "nvidia-utils-570"), Deb("nvidia-l4t-core", "36.4.3-1"), Deb("torn", "1")]
    )
    host.sh("apt-mark hold nvidia-utils-570; dpkg --unpack /srv/repository/1/torn_*.deb")
    expected = ["collateral-removal", "dpkg-broken", "jetson-unsupported", "packages-held"]

    rehearsal = host.purge(operation="rehearse")

    assert ids(rehearsal) == ids(refused(host)) == ids(refused(host, check_mode=True)) == expected
    evidence = {problem["id"]: problem["evidence"] for problem in rehearsal["problems"]}
    assert evidence["collateral-removal"] == ["would remove trainer"]
    assert evidence["packages-held"] == ["nvidia-utils-570"]
    assert evidence["dpkg-broken"] == ["torn is unpacked"]


def test_a_dependant_that_is_on_hold(host):
    host.install([DRIVER, Deb("trainer", "1", "nvidia-utils-570")])
    host.sh("apt-mark hold trainer")
    assert ids(refused(host)) == ["collateral-removal", "packages-held"]


def test_a_kernel_stays_even_if_it_is_named(host):
    headers = "linux-headers-6.17.0-1014-nvidia"
    host.install([DRIVER, Deb(headers, "1", "nvidia-utils-570")])
    assert "never removed" in refused(host, allow_removal=[headers])["msg"]


def test_apt_installs_no_replacement_and_autoremoves_nothing_even_if_told_to(host):
    host.install([DRIVER, Deb("viewer", "1", "nvidia-utils-570 | other-utils"), Deb("nic-firmware", "1")], ["viewer"])
    host.offer([Deb("other-utils", "1")])
    host.write({"/etc/apt/apt.conf.d/tidy": 'APT::Get::AutomaticRemove "true";\nAPT::Default-Release "bookworm";\n'})
    assert refused(host)["problems"][0]["evidence"] == ["would remove viewer"]
    before = host.packages()
    host.purge(allow_removal=["viewer"])
    assert before ^ host.packages() == {"viewer", "nvidia-utils-570"}


def test_the_default_runtime_must_not_lose_its_program(host):
    host.install(packages.toolkit())
    cri = 'plugins."io.containerd.grpc.v1.cri".containerd'
    config = f'version = 2\n[{cri}]\ndefault_runtime_name = "%s"\n[{cri}.runtimes.nvidia.options]\n'
    config += 'BinaryName = "/usr/bin/nvidia-container-runtime"\n'
    host.write({"/etc/containerd/config.toml": config % "nvidia"})
    assert ids(refused(host)) == ["runtime-default-nvidia"]
    host.write({"/etc/containerd/config.toml": config % "runc"})
    assert host.purge()["changed"]


def test_another_boot_id(host):
    host.install([DRIVER])
    assert ids(refused(host, boot_id="00000000-1111-4222-8333-000000000001")) == ["boot-id-mismatch"]


def test_a_gpu_that_is_held_open_by_anything_but_nvidias_daemons(host):
    host.install([DRIVER])
    host.write({"/dev/nvidia0": ""})

    def holder(name):
        wait = f'until [ "$(cat /proc/$!/comm)" = {name[:15]} ]; do sleep 0.05; done'
        return f"cp /bin/sleep /tmp/{name}; /tmp/{name} 600 </dev/nvidia0 >/dev/null &\n{wait}"

    assert "trainer (PID" in refused(host, before=holder("trainer"))["msg"]
    assert host.purge(before=holder("trainer"), require_drained=False, check_mode=True)["changed"]
    assert host.purge(before=holder("trainer"), allow_host_processes=True, check_mode=True)["changed"]
    shim = "sh -c '/bin/sleep 600 </dev/nvidia0 & touch /tmp/held; wait' -namespace k8s.io >/dev/null &"
    in_a_pod = f"{shim}\nuntil [ -e /tmp/held ] && pidof sleep >/dev/null; do :; done"
    assert ids(refused(host, before=in_a_pod, allow_host_processes=True)) == ["gpu-in-use"]
    assert host.purge(before=holder("nvidia-persistenced"))["changed"]


def test_driver_files_that_nothing_would_remove(host):
    host.install([Deb("nvidia-driver-470", "470.86-1"), Deb("vendor-gpu", "1", files=DRIVER.files)])
    assert ids(refused(host)) == ["driver-leftovers"]
    assert "/usr/bin/nvidia-smi" in host.purge(operation="verify", fails=True)["msg"]


def test_too_little_room(host):
    host.install([DRIVER])
    small = "mkdir -p {0}; mount -t tmpfs -o size=1m tmpfs {0}\n".format
    boot = small("/boot") + "head -c 600000 /dev/zero >/boot/initrd.img-6.8.0-40-generic"
    assert ids(refused(host, before=boot)) == ["disk-space"]
    assert ids(host.purge(operation="rehearse", before=small("/var/lib/gpuops-nvidia"))) == ["disk-space"]
    assert ids(host.snapshot("save", fails=True, before=small("/var/lib/gpuops-nvidia"))) == ["disk-space"]


def test_a_package_that_can_be_neither_downloaded_nor_repacked(host):
    host.install([DRIVER])
    host.path("/usr/bin/nvidia-smi").unlink()
    assert ids(host.purge(operation="rehearse")) == []
    host.sh("cp /srv/repository/1/*.deb /tmp")
    host.lose_repositories()
    assert ids(host.snapshot("save", fails=True)) == ["rollback-unavailable"]
    assert list(host.path(SNAPSHOT).iterdir()) == []
    host.sh(": >/etc/apt/sources.list; apt-get update")
    assert ids(host.purge(operation="rehearse")) == ["rollback-unavailable"]
    host.sh("cp /tmp/*.deb /var/cache/apt/archives")
    host.snapshot("save")
    assert host.manifest()["packages"][0]["origin"] == "cache"


@pytest.mark.parametrize("fault", ["snapshot-damaged", "snapshot-format-newer"])
def test_a_snapshot_that_cannot_be_trusted(host, fault):
    host.install([DRIVER])
    host.snapshot("save")
    manifest = host.path(f"{SNAPSHOT}/manifest.json")
    if fault == "snapshot-damaged":
        next(host.path(SNAPSHOT).glob("*/debs/*.deb")).write_bytes(b"!<arch>\n")
    else:
        manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 2}))
    assert ids(host.purge(operation="rehearse")) == ids(host.snapshot("save", fails=True)) == ["rollback-unavailable"]
    host.purge()
    purged = host.state()

    assert ids(host.snapshot("rehearse_restore")) == ids(host.snapshot("restore", fails=True)) == [fault]
    assert host.state() == purged


def test_no_snapshot(host):
    rehearsal = host.snapshot("rehearse_restore")
    assert (rehearsal["exists"], rehearsal["problems"]) == (False, [])
    assert ids(host.snapshot("restore", fails=True)) == ["snapshot-missing"]


def test_a_next_kernel_that_could_get_no_module(gpu_host):
    gpu_host.snapshot("save")
    gpu_host.purge()
    image, headers = packages.kernel("99.0.0-1-generic")
    gpu_host.install([image])
    purged = gpu_host.state()

    assert ids(gpu_host.snapshot("restore", fails=True)) == ["rollback-no-module"]

    assert gpu_host.state() == purged
    gpu_host.install([headers])
    gpu_host.snapshot("restore")
    assert gpu_host.path("/usr/lib/modules/99.0.0-1-generic/updates/dkms/nvidia.ko").exists()


def test_the_way_back_is_judged_by_the_kernels_that_will_boot(host):
    old, new = "6.8.0-40-generic", "6.8.0-45-generic"
    host.install([Deb("nvidia-utils-570", "570.172.08-1", files=packages.driver_files("570.172.08"))])
    for kernel, version in {old: "570.172.08", new: "550.90.07"}.items():
        module = packages.module_file("nvidia", version, kernel)
        host.write({f"/boot/vmlinuz-{kernel}": "", f"/lib/modules/{kernel}/updates/nvidia.ko": module})
    menu = "".join(f"menuentry '{kernel}' {{\nlinux /vmlinuz-{kernel}\n}}\n" for kernel in (new, old))
    host.write({"/boot/grub/grub.cfg": f'set default="${{saved_entry}}"\n{menu}', "/tmp/release": new})
    runs_new = "mount --bind /tmp/release /proc/sys/kernel/osrelease"

    def problems(choice, before=""):
        host.write({"/boot/grub/grubenv": choice})
        return ids(host.purge(operation="rehearse", before=before))

    assert problems("") == ["rollback-no-module"]  # its module is another driver's
    assert problems(f"next_entry={old}\n") == ["rollback-no-module"]  # the purge's reboot uses that up
    assert problems(f"saved_entry={old}\n") == []
    assert problems("", before=runs_new) == []  # with no driver loaded, there is nothing to lose
    host.sh("mkdir -p /sys/module/nvidia; echo 570.172.08 >/sys/module/nvidia/version")
    assert problems("", before=runs_new) == ["rollback-no-module"]


@pytest.mark.parametrize(
    ("arguments", "cause"), [({"components": []}, "is empty"), ({"allow_removal": ["nvidia*"]}, "exact package names")]
)
def test_bad_input(host, arguments, cause):
    assert cause in refused(host, **arguments)["msg"]

"""Moving a host driver to another version, and rebuilding its module, with the real apt."""

import pytest

from lab import packages
from lab.debs import Deb
from support.apt_host import KERNEL_PAUSE, SNAPSHOT, ids

VERSIONS = "dpkg-query -W -f '${Version}\\n' '*nvidia*-5*' | sed -n 's/-.*//p' | sort -u"


def repair(host, **arguments):
    return host.call("nvidia_driver_repair", **arguments)


@pytest.mark.parametrize("target", ["570.195.03", "580.105.08"])
def test_driver_and_fabric_manager_move_together_and_roll_back(gpu_host, target):
    host, branch = gpu_host, target[:3]
    host.offer([deb for version in (target, "580.126.20") for deb in packages.driver(version)])
    host.sh("apt-mark hold nvidia-fabricmanager-570")
    host.snapshot("save")
    start = host.state()
    assert ids(repair(host, version=target, operation="rehearse")) == ["packages-held"]
    assert repair(host, version=target, release_holds=True, check_mode=True)["changed"]
    repair(host, version=target, release_holds=True, operation="download")
    assert host.state() == start
    host.lose_repositories()

    assert repair(host, version=target, release_holds=True)["reboot_required"]

    assert host.sh(VERSIONS).split() == [target]
    assert host.sh("apt-mark showhold").split() == [f"nvidia-fabricmanager-{branch}"]
    assert host.sh("apt-mark showmanual | grep nvidia-[du]").split() == [f"nvidia-driver-{branch}"]
    assert host.sh("systemctl is-enabled nvidia-fabricmanager") == "enabled\n"
    assert not repair(host, version=target)["changed"]
    host.snapshot("restore")
    assert host.state() == start


def test_a_move_that_fails_halfway_is_finished_by_the_next_run(gpu_host):
    host = gpu_host
    debs = [deb for deb in packages.driver("580.105.08") if deb.name != "libnvidia-nscq-580"]
    host.offer([*debs, Deb("libnvidia-nscq-580", "580.105.08-1", scripts={"postinst": "[ ! -e /tmp/fault ]"})])
    host.write({"/tmp/fault": ""})
    assert "libnvidia-nscq-580" in repair(host, version="580.105.08", fails=True)["msg"]
    assert ids(repair(host, fails=True)) == ["work-unfinished"]
    host.path("/tmp/fault").unlink()

    repair(host, version="580.105.08")

    assert host.sh(f"dpkg --audit; {VERSIONS}").split() == ["580.105.08"]


def test_a_move_whose_snapshot_is_lost_can_be_given_up(gpu_host):
    host = gpu_host
    debs = [deb for deb in packages.driver("580.105.08") if deb.name != "libnvidia-nscq-580"]
    host.offer([*debs, Deb("libnvidia-nscq-580", "580.105.08-1", scripts={"postinst": "[ ! -e /tmp/fault ]"})])
    host.write({"/tmp/fault": ""})
    host.snapshot("save", pause_kernel_upgrades=False)
    assert not host.path(KERNEL_PAUSE).exists()
    repair(host, version="580.105.08", fails=True)
    assert ids(host.snapshot("discard", fails=True)) == ["snapshot-needed"]
    host.sh(f"rm -r {SNAPSHOT} /tmp/fault; dpkg --configure -a")

    host.snapshot("discard")

    assert "work-unfinished" not in ids(repair(host, operation="rehearse"))


def test_no_move_without_a_fabric_manager_of_that_version(gpu_host):
    gpu_host.offer([deb for deb in packages.driver("580.105.08") if "fabricmanager" not in deb.name])
    start = gpu_host.state()

    result = repair(gpu_host, version="580.105.08", fails=True)

    assert [(p["id"], p["evidence"]) for p in result["problems"]] == [
        ("driver-version-unavailable", ["nvidia-fabricmanager-570"])
    ]
    assert "not a full driver version" in repair(gpu_host, version="580", fails=True)["msg"]
    assert gpu_host.state() == start


def test_a_new_kernel_gets_its_module_once_it_has_headers(gpu_host):
    image, headers = packages.kernel("99.0.0-1-generic")
    gpu_host.install([image])
    start = gpu_host.state()
    refusal = repair(gpu_host, fails=True)
    assert (ids(refusal), gpu_host.state()) == (["module-unbuildable"], start)
    assert "linux-headers-99.0.0-1-generic" in refusal["msg"]
    gpu_host.install([headers])

    assert repair(gpu_host)["reboot_required"]

    assert gpu_host.sh("modinfo -k 99.0.0-1-generic -F version nvidia").split() == [packages.HOST_DRIVER]
    assert not repair(gpu_host)["changed"]


def test_only_a_packaged_driver_can_move(host):
    start = host.state()
    assert ids(repair(host, version="580.105.08", fails=True)) == ["driver-not-packaged"]
    assert host.state() == start

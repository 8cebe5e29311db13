"""Saving, purging and restoring a whole GPU host."""

import stat
import tarfile

from lab import packages
from lab.debs import Deb
from support.apt_host import BLOCK, KERNEL_PAUSE, SNAPSHOT, ids

MODULE = f"/usr/lib/modules/{packages.KERNEL}/updates/dkms/nvidia.ko"
TOOLKIT_SETTINGS = "/etc/nvidia-container-runtime/config.toml"
OPTIONS = "/etc/modprobe.d/site.conf"


def initramfs(host, kernel=packages.KERNEL):
    with tarfile.open(host.path(f"/boot/initrd.img-{kernel}")) as image:
        return [f"/{name}" for name in image.getnames()]


def test_there_and_back_with_no_repository_and_after_an_autoremove(gpu_host):
    host = gpu_host
    host.install(packages.kernel("1.0.0-1-generic")[:1])
    host.write({TOOLKIT_SETTINGS: "no-cgroups = true\n", OPTIONS: "options nvidia NVreg_EnableGpuFirmware=0\n"})
    host.sh("apt-mark hold libnvidia-container1; systemctl disable nvidia-persistenced")
    host.lose_repositories()
    start = host.state()
    assert host.snapshot("save", check_mode=True)["changed"]
    assert not host.path(SNAPSHOT).exists()

    assert host.snapshot("save")["snapshot"]["driver_version"] == packages.HOST_DRIVER
    assert stat.S_IMODE(host.path(SNAPSHOT).stat().st_mode) == 0o700
    assert {package["origin"] for package in host.manifest()["packages"]} == {"repacked"}
    untouched = host.snapshot("restore")
    assert (untouched["changed"], untouched["reboot_required"]) == (False, False)
    foreseen = host.purge(release_holds=True, check_mode=True)
    assert host.state() == start

    assert host.purge(release_holds=True)["packages"] == foreseen["packages"]
    host.purge(operation="verify")
    assert BLOCK in initramfs(host)
    assert BLOCK in initramfs(host, "1.0.0-1-generic")
    assert {"blacklist nouveau", "blacklist nova_core"} <= set(host.sh("/sbin/modprobe --showconfig").splitlines())
    assert not host.snapshot("save", refresh=True)["changed"]
    host.sh("apt-get autoremove --purge --yes")
    assert "dkms" not in host.packages()

    assert host.snapshot("restore")["reboot_required"]
    assert host.state() == start
    assert BLOCK not in initramfs(host)
    assert "couldn't communicate" in host.snapshot("verify", verify_timeout=0, fails=True)["msg"]  # it never booted
    assert not host.snapshot("restore")["changed"]
    assert not host.snapshot("save", refresh=True)["changed"]


def test_weeks_later_with_another_driver_edited_settings_and_no_headers(gpu_host):
    host = gpu_host
    host.write({OPTIONS: "options nvidia A=1\n"})
    host.snapshot("save")
    assert {package["origin"] for package in host.manifest()["packages"]} == {"repository"}
    before = host.packages()
    host.purge()
    host.install(packages.driver("580.105.08"))
    headers = f"linux-headers-{packages.KERNEL}"
    host.sh(f"apt-get purge --yes {headers}; echo 'options mlx5_core B=1' >>{OPTIONS}")

    host.snapshot("restore")

    assert host.packages() == before - {headers}
    assert packages.HOST_DRIVER.encode() in host.path(MODULE).read_bytes()
    assert host.path(OPTIONS).read_text() == "options nvidia A=1\noptions mlx5_core B=1\n"


def test_headers_that_come_back_with_the_driver(host):
    version, headers = packages.HOST_DRIVER, "linux-headers-1.0.0-1-generic"
    hook = {"postinst": "dkms autoinstall -k 1.0.0-1-generic"}
    source = {f"/usr/src/nvidia-{version}/dkms.conf": ""}
    debs = [Deb("nvidia-dkms-570", version, f"dkms, {headers}", source), Deb(headers, "1", "dkms", scripts=hook)]
    host.install([packages.dkms(), *debs], manual=["nvidia-dkms-570"])
    host.snapshot("save")
    before = host.packages()
    host.purge()
    host.sh("apt-get autoremove --purge --yes")
    assert headers not in host.packages()

    host.snapshot("restore")

    assert (host.packages(), host.sh("dpkg --audit")) == (before, "")


def test_the_toolkit_alone_needs_no_block(gpu_host):
    host = gpu_host
    start = host.state()
    host.snapshot("save", components=["toolkit"])

    result = host.purge(components=["toolkit"])

    assert result["packages"] == sorted(deb.name for deb in packages.toolkit())
    assert not host.path(BLOCK).exists()
    assert ids(host.purge(operation="rehearse")) == ["rollback-unavailable"]
    assert ids(host.snapshot("save", components=["driver"], refresh=True, fails=True)) == ["rollback-unavailable"]
    host.snapshot("restore")
    assert host.state() == start
    assert ids(host.purge(operation="rehearse")) == []
    assert ids(host.snapshot("save", fails=True)) == ["rollback-unavailable"]
    assert host.snapshot("save", refresh=True)["changed"]


def test_a_snapshot_is_replaced_only_on_request(host):
    host.install([Deb("nvidia-driver-570", "570.172.08-1")])
    host.snapshot("save")
    host.install([Deb("nvidia-driver-570", "570.195.03-1")])

    assert not host.snapshot("save")["changed"]
    assert host.manifest()["packages"][0]["version"] == "570.172.08-1"
    assert host.snapshot("save", refresh=True)["changed"]
    assert host.manifest()["packages"][0]["version"] == "570.195.03-1"
    assert len(list(host.path(SNAPSHOT).glob("data-*"))) == 1


def test_kernel_upgrades_pause_until_the_snapshot_is_discarded(host):
    host.install([Deb("nvidia-driver-570", "570.172.08-1"), Deb("linux-image-generic", "1"), Deb("site-tools", "1")])
    host.offer([Deb("linux-image-generic", "2"), Deb("site-tools", "2"), Deb("nvidia-driver-570", "570.195.03-1")])
    settings = (
        'Unattended-Upgrade { Origins-Pattern:: "o=Lab"; Package-Blacklist:: "nvidia-"; OnlyOnACPower "false"; };'
    )
    host.write({"/etc/apt/apt.conf.d/60site": settings + "\n"})
    upgrade = (
        "unattended-upgrade >/dev/null; dpkg-query -W -f '${Version} ' linux-image-generic nvidia-driver-570 site-tools"
    )
    host.snapshot("save")
    assert host.sh(upgrade).split() == ["1", "570.172.08-1", "2"]

    assert host.snapshot("discard")["changed"]

    assert not host.path(SNAPSHOT).exists()
    assert not host.path(KERNEL_PAUSE).exists()
    assert host.sh(upgrade).split() == ["2", "570.172.08-1", "2"]
    assert not host.snapshot("discard")["changed"]


def test_a_node_with_the_operators_driver_is_left_alone(host):
    host.write({f"/run/nvidia/driver{path}": content for path, content in packages.driver_files("580.105.08").items()})
    loaded = "mkdir -p /sys/module/nvidia; echo 580.105.08 >/sys/module/nvidia/version"
    before = host.state()

    result = host.purge(before=loaded)

    assert (result["changed"], result["reboot_required"], result["reset_runtime"]) == (False, False, False)
    assert host.state() == before
    host.purge(operation="verify")
    host.sh("rm -r /run/nvidia")
    assert "the loaded module nvidia" in host.purge(operation="verify", fails=True)["msg"]


def test_the_kernel_is_withheld_only_while_a_driver_or_its_snapshot_is_there(gpu_host):
    host, drop_in = gpu_host, gpu_host.path("/etc/apt/apt.conf.d/zz-gpuops-nvidia")
    host.snapshot("save", components=["toolkit"])
    assert not host.path(KERNEL_PAUSE).exists()
    host.snapshot("discard")

    host.install([Deb("linux-image-cloud", "1")])  # it brings kernels without headers
    assert host.call("apt_blacklist", extra_patterns=["mine-"])["kernel_withheld"]
    prepared = drop_in.read_text()
    host.snapshot("save")
    host.purge()
    assert "linux-(image" not in drop_in.read_text() and "mine-" in drop_in.read_text()
    assert "linux-(image" in host.path(KERNEL_PAUSE).read_text()
    host.snapshot("restore")
    assert drop_in.read_text() == prepared

    host.call("apt_blacklist", withhold_kernel="always")
    host.purge()
    assert "linux-(image" in drop_in.read_text()

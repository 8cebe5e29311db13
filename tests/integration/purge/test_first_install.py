"""The driver of a host that has none, with the real apt."""

from pathlib import Path

import pytest

from lab import packages
from lab.debs import ARCH, Deb
from lab.downloads import base_image
from lab.machine import DEBIAN_12
from support import boot_host as real
from support.apt_host import apt_host, ids

VERSION, KERNEL = packages.HOST_DRIVER, packages.KERNEL
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def repair(host, version=VERSION, install_as="any", **arguments):
    return host.call("nvidia_driver_repair", version=version, install_as=install_as, **arguments)


def on_the_bus(path, text):
    """Shell code that gives the module's process a file under /sys."""
    return (
        f"mountpoint -q /sys/firmware || mount -t tmpfs none /sys; mkdir -p $(dirname {path}); printf '{text}' >{path}"
    )


@pytest.fixture
def blank(host):
    image, headers, *others = packages.system()
    host.install([image, *others, Deb("linux-image-amd64", "1.0-1", image.name)])
    following = [
        Deb("linux-headers-amd64", "1.0-1", headers.name),
        Deb("linux-headers-amd64", "2.0-1", "linux-headers-9"),
    ]
    host.offer([headers, *following, packages.dkms(), *packages.driver(VERSION), *packages.driver("580.105.08")])
    return host


def test_it_gets_the_headless_driver_with_headers_and_then_nothing_changes(blank):
    start = blank.state()
    assert repair(blank, operation="rehearse")["problems"] == []
    repair(blank, operation="download")
    assert blank.state() == start
    blank.lose_repositories()

    assert repair(blank)["reboot_required"]

    installed = blank.packages()
    assert {"nvidia-headless-570", "nvidia-utils-570", f"linux-headers-{KERNEL}", "linux-headers-amd64"} <= installed
    assert not installed & {"libnvidia-gl-570", "nvidia-fabricmanager-570"}
    assert "blacklist nova_core" in blank.sh(f"tar -xOf /boot/initrd.img-{KERNEL}")
    assert not repair(blank)["changed"]


def test_what_cannot_be_had_is_refused_with_what_is_on_offer(blank):
    (missing,) = repair(blank, "575.57.08", operation="rehearse")["problems"]
    assert (missing["id"], missing["evidence"]) == (
        "driver-version-unavailable",
        [f"on offer for this host: 580.105.08, {VERSION}"],
    )
    assert "with the open module" in repair(blank, install_as="open", fails=True)["msg"]
    assert ids(blank.call("nvidia_driver_repair", version=VERSION, fails=True)) == ["driver-not-packaged"]


def test_secure_boot_takes_a_signed_module_or_is_refused(blank):
    secure = on_the_bus(SECURE_BOOT, "\\001")
    assert ids(repair(blank, before=secure, fails=True)) == ["secure-boot-unsigned"]
    signed = f"linux-modules-nvidia-570-{KERNEL}"
    blank.offer([Deb(signed, "1.0-1"), Deb("nvidia-headless-no-dkms-570", f"{VERSION}-0ubuntu1")])
    planned = repair(blank, before=secure, operation="rehearse")["install"]
    assert [name.partition("=")[0] for name in planned] == [signed, "nvidia-headless-no-dkms-570", "nvidia-utils-570"]


def test_nvswitches_get_fabric_manager_also_after_an_install_that_broke_off(blank):
    device = "/sys/bus/pci/devices/0000:05:00.0"
    switch = f"{on_the_bus(f'{device}/vendor', '0x10de')}; printf 0x068000 >{device}/class"
    manager = next(deb for deb in packages.driver(VERSION) if "fabricmanager" in deb.name)
    blank.offer([Deb(manager.name, f"{VERSION}-1", "", manager.files, {"postinst": "[ ! -e /tmp/fault ]"})])
    blank.write({"/tmp/fault": ""})
    assert manager.name in repair(blank, before=switch, fails=True)["msg"]
    blank.path("/tmp/fault").unlink()

    repair(blank, before=switch)

    assert blank.sh("dpkg --audit; systemctl is-enabled nvidia-fabricmanager") == "enabled\n"


@pytest.mark.slow
def test_the_real_dkms_builds_it_and_one_that_does_not_compile_is_refused_first():
    def driver(version, last_major):
        return [*real.driver(version, last_major), Deb(f"nvidia-compute-utils-{version[:3]}", f"{version}-1")]

    with real.boot_host() as host:
        kernel = real.real_kernel()
        host.offer([*driver(VERSION, 99), *driver("580.105.08", 1)])
        assert ids(repair(host, "580.105.08", operation="download", fails=True)) == ["module-unbuildable"]
        repair(host, operation="download")
        repair(host)
        assert real.module_version(host, kernel) == VERSION
        assert {"nouveau", "nova_core"} <= real.initramfs_blacklist(host, kernel)


@pytest.mark.slow
def test_debians_real_driver_is_compiled_for_its_real_kernel_on_a_host_without_a_compiler():
    image = base_image(DEBIAN_12)
    with apt_host(image) as host:
        sources = (
            (image / "etc/apt/sources.list").read_text().replace(" main", " main contrib non-free non-free-firmware")
        )
        network = {name: Path(name).read_text() for name in ("/etc/resolv.conf", "/etc/hosts")}
        host.write({"/etc/apt/sources.list": sources, **network})
        host.sh(
            f"rm /usr/local/sbin/*; apt-get update; apt-get install --yes --no-install-recommends linux-image-{ARCH}"
        )
        kernel = host.sh("ls /lib/modules").strip()
        version = host.sh("apt-cache show --no-all-versions nvidia-kernel-dkms | sed -n 's/^Version: //p'").partition(
            "-"
        )[0]
        assert not host.packages() & {"gcc", "dkms", f"linux-headers-{kernel}"}

        repair(host, version, operation="download")
        assert "dkms" not in host.packages()
        repair(host, version)

        assert host.sh(f"modinfo -k {kernel} -F version nvidia-current").strip() == version
        assert {f"linux-headers-{ARCH}", "libcuda1"} <= host.packages() and "nvidia-driver" not in host.packages()
        assert {"nouveau", "nova_core"} <= real.initramfs_blacklist(host, kernel)
        assert not repair(host, version)["changed"]

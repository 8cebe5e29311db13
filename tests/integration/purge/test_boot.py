"""What the next boot finds, with Debian's real DKMS, compiler, initramfs-tools and dracut."""

import random

import pytest

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.kernel import installed_kernels, next_kernel
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import System
from lab import packages
from support import boot_host as real
from support.apt_host import SNAPSHOT, ids
from support.boot_host import NEWER, initramfs_blacklist, module_version

VERSION, TARGET = packages.HOST_DRIVER, "570.195.03"
BLOCKED = {"nouveau", "nova_core"}


@pytest.fixture
def host():
    with real.boot_host() as made:
        yield made


@pytest.fixture
def kernel():
    return real.real_kernel()


def repair(host, **arguments):
    return host.call("nvidia_driver_repair", **arguments)


@pytest.mark.slow
def test_a_kernel_that_came_after_the_purge_and_is_too_new_for_the_saved_driver(host, kernel):
    host.install(real.driver(last_major=98))
    host.sh("apt-mark auto dkms")
    host.lose_repositories()
    host.snapshot("save")
    host.purge()
    assert (module_version(host, kernel), initramfs_blacklist(host, kernel) & BLOCKED) == ("", BLOCKED)
    host.sh("apt-get autoremove --purge --yes")
    assert "dkms" not in host.packages()
    real.add_kernel(host)
    purged = host.state()

    (problem,) = host.snapshot("rehearse_restore")["problems"]

    assert problem["id"] == "rollback-no-module"
    assert "this kernel is too new" in " ".join(problem["evidence"])
    assert f"Make {kernel} the boot loader's default" in problem["fix"]
    assert host.state() == purged

    real.make_default(host, kernel)
    host.snapshot("restore")

    assert host.sh("dpkg --audit") == ""
    assert f"nvidia/{VERSION}, {kernel}" in host.sh("dkms status | grep ': installed$'")
    assert (module_version(host, kernel), module_version(host, NEWER)) == (VERSION, "")
    assert not initramfs_blacklist(host, kernel) & BLOCKED
    assert not host.snapshot("restore")["changed"]


def test_a_next_kernel_without_a_module_is_refused_before_the_purge(host):
    host.install(real.driver())
    real.add_kernel(host, headers=False)

    (problem,) = host.purge(operation="rehearse")["problems"]

    assert problem["id"] == "rollback-no-module"
    assert f"Install linux-headers-{NEWER}" in problem["fix"]
    assert ids(host.snapshot("save", fails=True)) == ["rollback-no-module"]
    assert not host.path(SNAPSHOT).exists()

    real.add_headers(host)
    before = host.state(), host.sh("find /var/lib/dkms")
    assert ids(host.purge(operation="rehearse")) == []
    assert (host.state(), host.sh("find /var/lib/dkms")) == before
    host.snapshot("save")
    host.purge()
    host.snapshot("restore")
    assert module_version(host, NEWER) == VERSION


def test_the_block_reaches_dracuts_images_and_leaves_them_again(host, kernel):
    real.use_dracut(host)
    host.install(real.driver()[2:])
    host.write({f"/lib/modules/{kernel}/updates/dkms/nvidia.ko": packages.module_file("nvidia", VERSION, kernel)})
    host.sh(f"depmod {kernel}")
    start = host.state()
    host.snapshot("save")

    host.purge()

    assert initramfs_blacklist(host, kernel) >= BLOCKED
    assert not host.purge()["changed"]
    real.add_kernel(host, headers=False)
    host.sh(f"/etc/kernel/postinst.d/dracut {NEWER}")
    assert initramfs_blacklist(host, NEWER) >= BLOCKED
    host.sh(f"rm -r /boot/*{NEWER} /lib/modules/{NEWER}")
    host.snapshot("restore")
    assert not initramfs_blacklist(host, kernel) & BLOCKED
    assert host.state() == start


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("echo update_initramfs=no >>/etc/initramfs-tools/update-initramfs.conf", "update_initramfs=no"),
        ("mount --bind -o ro /boot /boot", "read-only"),
    ],
)
def test_an_initramfs_that_would_stay_as_it_is(host, before, cause):
    (problem,) = host.purge(before=before, fails=True)["problems"]
    assert problem["id"] == "initramfs-read-only"
    assert cause in problem["evidence"][0]
    assert host.purge(before="sed -i s/=no$/=yes/ /etc/initramfs-tools/update-initramfs.conf", check_mode=True)[
        "changed"
    ]


def test_kernels_are_in_the_order_of_linux_version(host):
    chance = random.Random(0)
    parts = (
        ["6.8", "6.8.0", "6.12.9", "6.12.115"],
        ["", "-rc2", "-rc10", "-trunk", "-9", "-40", "-1010", "+deb13", "+deb13.1", "+deb13+1", "+bpo", "~exp1"],
        ["", "-amd64", "-cloud-amd64", "-rt-amd64", "-generic", "-generic-64k", "-nvidia"],
    )
    releases = {"".join(map(chance.choice, parts)) for _ in range(400)}
    host.write({f"/boot/vmlinuz-{release}{suffix}": "" for release in releases for suffix in ("", ".sig")})
    system = System(root=host.root)

    assert list(installed_kernels(system)) == host.sh("linux-version list | linux-version sort").split()

    host.write({f"/boot/vmlinuz-7.1.115+{name}-amd64": "" for name in ("deb13", "deb13.1")})
    assert next_kernel(system) == "7.1.115+deb13.1-amd64"


@pytest.mark.slow
def test_a_driver_that_does_not_compile_for_the_next_kernel_is_refused_by_purge_and_repair(host, kernel):
    host.install(real.driver(last_major=98))
    host.offer(real.driver(TARGET, last_major=98))
    real.add_kernel(host)
    start = host.state()

    assert ids(host.purge(operation="rehearse")) == ["rollback-no-module"]
    assert ids(repair(host, operation="rehearse")) == ["module-unbuildable"]
    assert ids(repair(host, operation="rehearse", version=TARGET)) == ["module-unbuildable", "rollback-no-module"]
    assert host.state() == start

    real.make_default(host, kernel)
    host.snapshot("save")
    repair(host, version=TARGET)
    assert (module_version(host, kernel), host.sh("dpkg --audit")) == (TARGET, "")
    host.snapshot("restore")
    assert (module_version(host, kernel), host.sh("dpkg --audit")) == (VERSION, "")


@pytest.mark.slow
def test_the_trial_build_takes_the_compiler_from_the_snapshot(host):
    host.install(real.driver())
    host.write({"/etc/apt/apt.conf.d/50site": 'APT::AutoRemove::SuggestsImportant "false";\n'})
    host.sh("apt-mark auto dkms")
    host.snapshot("save")
    host.purge()
    real.add_kernel(host)
    host.sh("apt-get autoremove --purge --yes")
    assert not {"dkms", "gcc", "make"} & host.packages()

    assert ids(host.snapshot("rehearse_restore")) == []
    host.snapshot("restore")

    assert module_version(host, NEWER) == VERSION


@pytest.mark.slow
@pytest.mark.parametrize(("last_major", "problems"), [(98, ["rollback-no-module"]), (99, [])])
def test_a_runfile_that_was_registered_with_dkms(host, kernel, last_major, problems):
    files = {**packages.driver_files(VERSION), "/usr/bin/nvidia-uninstall": "#!/bin/sh\n"}
    log = f"{VERSION}\nNVIDIA\n" + "".join(f"1: {path}\n" for path in files)
    host.write({**files, **real.source_files(VERSION, last_major), "/var/lib/nvidia/log": log})
    host.sh(f"dkms install nvidia/{VERSION} -k {kernel}")
    host.snapshot("save")
    host.purge()
    assert host.sh("dkms status") == ""
    real.add_kernel(host)

    assert ids(host.snapshot("rehearse_restore")) == problems

    if problems:
        real.make_default(host, kernel)
    host.snapshot("restore")
    assert (module_version(host, kernel), module_version(host, NEWER)) == (VERSION, "" if problems else VERSION)

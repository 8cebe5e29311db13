"""Which kernels a restore builds for, and what stands against it, on a host made of files."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.change import apt, boot, detached, module_build
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.change.removal import Options
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.snapshot import restore_plan, save
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.snapshot.store import REMOVED, SavedPackage, Snapshot
from support.host_tree import KERNEL, HostTree

VERSION, NEWER, DKMS = "550.90.07", "6.8.0-45-generic", "nvidia-dkms-550"
PACKAGE = SavedPackage(DKMS, f"{VERSION}-0ubuntu1", REMOVED, False, False)
SAVED = Snapshot("", "", ["driver"], VERSION, None, KERNEL, [KERNEL], [], [PACKAGE], [], [], {}, 0)


@pytest.fixture
def tree(tmp_path):
    made = HostTree(tmp_path).healthy(VERSION)
    made.program("apt-get", "")
    return made


@pytest.mark.parametrize(("precompiled", "builds"), [(VERSION, 0), ("535.183.01", 1)])
def test_dkms_leaves_a_precompiled_module_of_the_same_version_in_force(tree, monkeypatch, precompiled, builds):
    tree.at(f"/lib/modules/{KERNEL}/updates/dkms/nvidia.ko").unlink()
    tree.module(precompiled, name="kernel/nvidia-550/nvidia.ko")
    for path in (f"/lib/modules/{KERNEL}/build/Makefile", f"/usr/src/nvidia-{VERSION}/dkms.conf"):
        tree.write(path)
    commands = []
    monkeypatch.setattr(detached, "run", lambda _system, command: commands.append(command))
    module_build.build(tree.system, VERSION)
    assert commands == [["dkms", "install", f"nvidia/{VERSION}", "-k", KERNEL, "--force"]] * builds


def test_a_loaded_driver_with_no_module_on_disk_and_no_headers_has_no_way_back(tree):
    database = apt.read_database(tree.system)
    purge = SimpleNamespace(
        journal=SimpleNamespace(finished=True),
        runfile=None,
        removal=SimpleNamespace(packages=[DKMS]),
        database=database,
    )
    assert save._boot_problems(tree.system, SAVED, purge) == []
    (problem,) = save._boot_problems(tree.system, replace(SAVED, module_kernels=[]), purge)
    assert problem.fix.startswith(f"Install linux-headers-{KERNEL}.")


def test_the_remedy_names_no_kernel_that_is_gone_and_removes_not_the_last(tree):
    tree.at(f"/boot/vmlinuz-{KERNEL}").rename(tree.at(f"/boot/vmlinuz-{NEWER}"))
    (problem,) = restore_plan.module_problems(tree.system, replace(SAVED, packages=[]), {}, NEWER, [KERNEL])
    assert problem.fix == f"Install linux-image-{KERNEL}, and make it the boot loader's default."


def test_a_restore_needs_an_initramfs_that_can_be_rebuilt(tree):
    tree.program("update-initramfs", "")
    tree.write(f"/boot/initrd.img-{KERNEL}")
    tree.write(boot.BLOCK)
    tree.write("/etc/initramfs-tools/update-initramfs.conf", "update_initramfs=no\n")
    plan = restore_plan.make_restore_plan(tree.system, replace(SAVED, components=[]), Options())
    assert [problem.id for problem in plan.problems] == ["initramfs-read-only"]

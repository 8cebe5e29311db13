"""The rules on what the real readers make of a host's files, so that the builders can't drift away from them."""

import os

import pytest

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.facts import gather, plain
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.facts import Facts
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.hosts import Host
from support import builders as b
from support.diagnosis_cases import look
from support.host_tree import HostTree

OLD, NEW = "550.90.07", "550.127.05"


@pytest.fixture
def tree(tmp_path):
    return HostTree(tmp_path).healthy(OLD)


def found_on(tree):
    return {finding.id: finding for finding in look(Host("gpu-1", facts=Facts.parse(gather(tree.system))))}


def unknown_keys(built, real, path=""):
    for key, value in built.items():
        if key not in real:
            yield path + key
        elif isinstance(value, dict) and isinstance(real[key], dict):
            yield from unknown_keys(value, real[key], f"{path}{key}.")


def test_the_builders_have_only_facts_that_exist(tree):
    real = gather(tree.system)
    assert list(unknown_keys(b.facts(), real)) == []
    assert plain(Facts.parse(real)) == {**real, "read": True}
    assert b.gpu().keys() == real["gpus"][0].keys()


def test_an_empty_root_has_no_gpu(tmp_path):
    assert list(found_on(HostTree(tmp_path))) == ["no-gpu"]


def test_a_nightly_upgrade_is_named(tree):
    assert [name for name, finding in found_on(tree).items() if finding.severity == "error"] == []
    tree.library(NEW)
    tree.module(NEW)
    tree.write(
        "/var/log/apt/history.log",
        "Start-Date: 2025-03-04  06:10:12\nCommandline: /usr/bin/unattended-upgrade\n"
        f"Upgrade: libnvidia-compute-550:amd64 ({OLD}-0ubuntu1, {NEW}-0ubuntu1)\nEnd-Date: 2025-03-04  06:10:39\n",
    )
    assert found_on(tree)["driver-version-mismatch"].evidence[:2] == (
        f"Loaded module {OLD}, module on disk {NEW}, library {NEW}",
        f"On 2025-03-04 06:10:12, unattended-upgrades moved the driver from {OLD} to {NEW}",
    )


def test_a_blacklisted_dependency_does_not_cover_its_dependents_and_a_glob_covers_nothing(tree):
    tree.write("/etc/apt/apt.conf.d/50list", 'Unattended-Upgrade::Package-Blacklist {"libnvidia-"; "*nvidia*";};\n')
    found = found_on(tree)
    assert found["unattended-upgrades-uncovered"].evidence[0].endswith(": nvidia-dkms-550, nvidia-driver-550")
    assert found["unattended-upgrades-bad-pattern"].evidence == ("*nvidia*",)


def test_a_new_kernel_without_a_module(tree):
    tree.write("/boot/vmlinuz-7.0.0-1-generic")
    assert "dkms autoinstall -k 7.0.0-1-generic" in found_on(tree)["next-boot-no-driver"].fix
    tree.module(OLD, "7.0.0-1-generic")
    assert "next-boot-no-driver" not in found_on(tree)


def test_a_package_database_past_the_limit_is_not_taken_for_an_empty_one(tmp_path):
    tree = HostTree(tmp_path)
    tree.write("/var/lib/dpkg/status", "")
    os.truncate(tmp_path / "var/lib/dpkg/status", 65 * 1024 * 1024)
    facts = gather(tree.system)
    assert (facts["install_method"], facts["unattended_upgrades"]["uncovered"]) == ("unknown", None)
    assert found_on(tree)["host-facts-incomplete"].severity == "error"

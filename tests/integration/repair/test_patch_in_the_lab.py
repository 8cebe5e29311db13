"""`patch` on a node whose module DKMS builds, one with a precompiled module, and a migrated one."""

import pytest

import lab
from lab import kernels, packages
from support.observer import Observer
from support.playbooks import Playbook, play
from support.state import host_state, is_cordoned

pytestmark = [pytest.mark.lab, pytest.mark.slow]

OLD, FIXED = packages.HOST_DRIVER, packages.SECURITY_DRIVER
FOUR = {"nvidia.com/gpu": 4}


def runs(node):
    return node.run("cat /proc/sys/kernel/osrelease /sys/module/nvidia/version").stdout.split()


def hosts(cluster):
    return [(host_state(node), node.boot_id(), is_cordoned(node)) for node in cluster.nodes]


def offer(cluster, abi, driver):
    cluster.offer_updates([*kernels.series(abi), *kernels.precompiled(abi, driver), *packages.driver(driver)])


@pytest.fixture(scope="module")
def cluster(start_lab):
    cluster = start_lab("standalone", nodes=3)
    cluster.offer_updates([*kernels.series(1), *kernels.precompiled(1, OLD)])
    cluster.offer_headers(True, kernels.release(1))
    for node in cluster.nodes:
        node.run(f"apt-get update && apt-get install --yes {kernels.IMAGE} {kernels.HEADERS}")
    cluster.node("gpu-2").run(
        f"apt-mark manual nvidia-utils-570 && apt-get install --yes {kernels.MODULES} nvidia-dkms-570- dkms-"
    )
    for node in cluster.nodes:
        node.reboot()
    lab.wait_for(lambda: all(node.allocatable() == FOUR for node in cluster.nodes), "the GPUs")
    play("prepare")
    play("migrate", "--limit", "gpu-3", gpu_confirm=True, gpu_second_reboot=False)
    offer(cluster, 2, FIXED)
    return cluster


def test_diagnose_counts_what_is_withheld(cluster):
    found = play("diagnose").reports["diagnose"]["findings"]
    assert {f["node"] for f in found if f["id"] == "security-fixes-withheld"} >= {"gpu-1", "gpu-2"}


def test_the_plan_changes_nothing_and_a_driver_image_without_the_headers_costs_no_node(cluster):
    before = hosts(cluster)
    rows = {row["node"]: row for row in play("patch").reports["patch"]["nodes"]}
    assert [(rows[name]["kernel_after"], rows[name]["driver_after"]) for name in sorted(rows)] == [
        (kernels.release(2), driver) for driver in (FIXED, FIXED, "580.126.20")
    ]
    assert "site-tools 1.0-1 -> 1.0-2" in rows["gpu-3"]["details"]["packages"]

    failed = play("patch", "--limit", "gpu-3", gpu_confirm=True, succeeds=False)
    assert f"can't get the headers of kernel {kernels.release(2)}" in failed.output
    assert hosts(cluster) == before


def test_one_run_patches_all_three_in_turn_and_a_second_does_nothing(cluster):
    cluster.offer_headers(True, kernels.release(2))
    with Observer(cluster) as seen:
        result = play("patch", gpu_confirm=True, environment={"ANSIBLE_STDOUT_CALLBACK": "gpuops.nvidia.progress"})

    seen.assert_safe(limit=1)
    assert (seen.after, set(result.statuses("patch").values())) == (seen.before, {"patched"})
    assert [runs(node) for node in cluster.nodes] == [[kernels.release(2), v] for v in (FIXED, FIXED, "580.126.20")]
    assert all((node.root / f"boot/vmlinuz-{kernels.release(1)}").exists() for node in cluster.nodes)
    before = hosts(cluster)
    assert play("patch", gpu_confirm=True).changed == 0
    assert hosts(cluster) == before
    assert not play("diagnose").findings("diagnose") & {"security-fixes-withheld", "reboot-pending"}


def test_the_patched_node_can_still_be_rolled_back(cluster):
    assert play("rollback", gpu_confirm=True).statuses("rollback")["gpu-3"] == "rolled-back"
    assert runs(cluster.node("gpu-3")) == [kernels.release(2), OLD]


def test_a_driver_that_fails_on_the_new_kernel_goes_back_with_it(cluster):
    node = cluster.node("gpu-2")
    offer(cluster, 3, "570.211.01")
    unload = f"#!/bin/sh\n! grep -q {kernels.release(3)} /proc/sys/kernel/osrelease || lab-kernel unload\n"
    unit = "[Service]\nExecStartPost=/usr/local/sbin/unload\n"
    lab.debs.write_files(
        node.root, {"usr/local/sbin/unload": unload, "etc/systemd/system/lab-hardware.service.d/a.conf": unit}
    )
    asked = {"gpu_on_failure": "rollback", "host_driver_purge_verify_timeout": 2}

    result = play("patch", "--limit", node.name, gpu_confirm=True, succeeds=False, **asked)

    assert (result.statuses("patch"), result.errors("patch")) == ({node.name: "rolled-back"}, {"node-failed"})
    assert (runs(node), node.allocatable(), is_cordoned(node)) == ([kernels.release(2), FIXED], FOUR, False)


@pytest.mark.faults
def test_a_run_that_is_killed_while_dpkg_works_is_finished(cluster):
    node = cluster.node("gpu-1")
    killed = Playbook("patch", "--limit", node.name, gpu_confirm=True)
    killed.wait_until((node.root / f"boot/vmlinuz-{kernels.release(3)}").exists, "dpkg is at work")
    killed.kill()
    assert is_cordoned(node)

    play("patch", "--limit", node.name, gpu_confirm=True)

    assert (runs(node), node.allocatable(), is_cordoned(node)) == ([kernels.release(3), "570.211.01"], FOUR, False)

from dataclasses import replace
from graphlib import TopologicalSorter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.catalogue import CATALOGUE
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis import diagnose, folding
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.pod_selection import pods_to_inspect
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.report import (
    build_report,
    bundle_members,
    errors_by_host,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.view import ClusterView
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.view import PodEvidence as PodEvidence
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b
from support import diagnosis_cases as c
from support.diagnosis_cases import CASES, look


def verdicts(findings):
    return [(finding.id, finding.severity) for finding in findings]


def text(finding):
    return "\n".join([finding.summary, *finding.evidence, finding.fix])


@pytest.mark.parametrize("name", CASES)
def test_it_fires_alone_with_a_fix(name):
    (finding,) = CASES[name][0]
    assert finding.id == name
    assert finding.evidence or name == "nothing-to-diagnose"
    assert finding.fix and "_NAME" not in finding.fix


@pytest.mark.parametrize("name", CASES)
def test_a_near_miss_does_not_give_it(name):
    assert name not in [finding.id for finding in CASES[name][1]]


@pytest.mark.parametrize(
    ("host", "cluster"),
    [
        (b.host(), b.cluster(pods=[b.workload("train")])),
        (b.operator_host(), b.operator_cluster(pods=[b.workload("train")])),
        (b.host(), b.operator_cluster(operands=b.operand_pods(driver=None), policy=b.policy(driver__enabled=False))),
        (
            b.host(),
            b.operator_cluster(
                b.operator_node(labels={label.DEPLOY_DRIVER: "pre-installed"}), operands=b.operand_pods(driver=None)
            ),
        ),
    ],
    ids=["standalone", "operator", "operator over a host driver", "pre-installed"],
)
def test_a_healthy_node_gives_nothing_from_any_side(host, cluster):
    assert look(host, cluster=cluster) == look(host) == look(cluster=cluster) == []


@pytest.fixture
def incident():
    fabric = {**c.SXM, "versions__fabric_manager": c.NEWER, "fabric_manager__state": "failed"}
    host = b.host(
        "rack-7", node=b.NODE, boot_id="boot-gpu-1", **c.UPGRADED, **fabric, runtime__cdi_specs=c.spec(["/a"])
    )
    cluster = b.cluster(
        b.node(allocatable={}), b.node("gpu-2"), plugin_pods=[b.plugin_pod(containers=[c.CRASH]), b.plugin_pod("gpu-2")]
    )
    return ClusterView(b.NOW, (host,), cluster)


def test_one_broken_driver_gives_one_error_with_the_whole_story(incident):
    (finding,) = diagnose(incident)
    assert (finding.id, finding.node, finding.layer) == ("driver-version-mismatch", b.NODE, "driver")
    assert set(finding.symptoms) == {
        "fabric-manager-stopped",
        "cdi-spec-stale",
        "plugin-crash-looping",
        "gpus-unhealthy",
    }
    for fact in (
        f"Loaded module {b.DRIVER}, module on disk {c.NEWER}, library {c.NEWER}",
        f"On 2025-06-16 06:10:12, unattended-upgrades moved the driver from {b.DRIVER} to {c.NEWER}",
        "has restarted 269 times",
        "A reboot cures it",
        "only prevents the next",
        "gpuops.nvidia.repair --limit rack-7 ",
    ):
        assert fact in text(finding)


def test_no_layer_is_ok_on_a_host_that_could_not_be_read():
    view = ClusterView(b.NOW, (b.host(error="Missing sudo password"),), b.operator_cluster())
    (row,) = build_report(view, diagnose(view)).nodes
    assert (row.reason, set(row.layers.values())) == ("host-unreachable", {"unknown"})


def test_an_error_belongs_to_its_nodes_host_or_to_none():
    view = ClusterView(b.NOW, (b.host("rack-1", node="gpu-1"), b.host("rack-2", node="gpu-2")))
    kinds = {"gpu-1": "migration-waiting", "gpu-2": "node-not-ready", "gpu-3": "fence-forgotten", None: "no-gpu-nodes"}
    assert errors_by_host(view, [CATALOGUE[name](node) for node, name in kinds.items()]) == (
        {"rack-2": ["node-not-ready"]},
        ["fence-forgotten", "no-gpu-nodes"],
    )


def test_the_report_shows_the_broken_layer_and_what_was_not_seen(incident):
    report = build_report(incident, diagnose(incident))
    assert [(row.node, row.status, dict(row.layers)) for row in report.nodes] == [
        ("gpu-1", "error", {"hardware": "ok", "driver": "error", "runtime": "ok", "plugin": "unknown"}),
        ("gpu-2", "ok", {"hardware": "unknown", "driver": "unknown", "runtime": "unknown", "plugin": "ok"}),
    ]
    assert "The hosts of gpu-2" in report.unseen[0]
    assert "logs of 1 more pods" in report.unseen[1]


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"boot_time": c.UPGRADE["time"] + 60}, "initramfs seems to hold"),
        ({"initramfs__module_version": b.DRIVER}, "initramfs seems to hold"),
        ({"initramfs": {"has_module": True, "older_than_module": True}}, "initramfs seems to hold"),
        ({"boot_time": c.UPGRADE["time"] + 60, "initramfs__module_version": c.NEWER}, "A reboot cures it"),
        ({"initramfs": {"has_module": False, "older_than_module": True}}, "A reboot cures it"),
        ({"versions__on_disk": b.DRIVER, "kernel__next_module_version": b.DRIVER}, "no module of the library's"),
        ({"kernel__next_has_module": False}, "no module of the library's"),
    ],
)
def test_whether_a_reboot_cures_a_mismatch(changes, verdict):
    (finding,) = c.on_host(**{**c.UPGRADED, **changes})
    assert verdict in finding.summary


def test_an_older_transaction_is_not_blamed():
    (finding,) = c.on_host(**{**c.UPGRADED, "unattended_upgrades__upgrades": [{**c.UPGRADE, "to_version": b.DRIVER}]})
    assert "shows no transaction" in text(finding)


def test_a_precompiled_module_that_lags_behind_the_library_is_found_before_the_boot():
    (finding,) = c.on_host(kernel__next="6.8.0-45-generic", kernel__next_module_version="570.133.20")
    assert finding.id == "next-boot-no-driver"
    assert all(part in finding.summary for part in ("6.8.0-45-generic", "570.133.20", b.DRIVER))


def test_a_purged_driver_that_is_still_loaded_will_be_gone_after_the_boot():
    found = look(b.clean_host(versions__loaded=b.DRIVER, runtime__name=None))
    assert verdicts(found) == [("next-boot-no-driver", "error")]


def test_fabric_manager_is_compared_below_the_branch():
    versions = dict.fromkeys(("loaded", "on_disk", "library"), "530.41.03") | {"fabric_manager": "530.30.02"}
    (finding,) = c.on_host(nvswitch=6, versions=versions, kernel__next_module_version="530.41.03")
    assert finding.summary == "Fabric Manager is 530.30.02, and the driver 530.41.03."
    assert "gpu_host_driver_version=530.41.03" in finding.fix


def test_uncovered_packages_are_only_noted_while_upgrades_are_off():
    found = c.on_host(unattended_upgrades__uncovered=["libcuda1"], unattended_upgrades__enabled=False)
    assert verdicts(found) == [("unattended-upgrades-uncovered", "info")]


def test_independent_faults_stay_apart():
    found = c.on_host(**c.UPGRADED, toolkit_version="1.6.0", unattended_upgrades__uncovered=["libcuda1"])
    assert [finding.id for finding in found] == [
        "driver-version-mismatch",
        "toolkit-too-old",
        "unattended-upgrades-uncovered",
    ]


def test_cdi_reaches_a_handler_that_is_not_the_default():
    containers = [{"name": "nvidia-device-plugin-ctr", "env": [{"name": "DEVICE_LIST_STRATEGY", "value": "cdi-cri"}]}]
    host = b.host(**c.RUNC, runtime__enable_cdi=True)
    assert look(host, cluster=b.cluster(daemonsets=(b.daemonset(containers=containers),))) == []
    assert verdicts(c.on_host(**c.RUNC)) == [("runtime-handler-unreached", "info")]


@pytest.mark.parametrize(
    ("component", "line", "name"),
    [
        ("plugin", "Failed to initialize NVML: Driver/library version mismatch", "driver-version-mismatch"),
        ("driver", "failed to unload nouveau driver: Module nouveau is in use", "gpu-bound-to-nouveau"),
        ("driver", "Could not resolve Linux kernel version", "kernel-headers-unavailable"),
        ("driver", "modprobe: ERROR: could not insert 'nvidia': Key was rejected by service", "secure-boot-rejected"),
        (
            "driver",
            "interface version 580.126.16 don't match with driver version 580.126.09",
            "fabric-manager-mismatch",
        ),
        ("validator", "WARNING: infoROM is corrupted at gpu 0000:4B:00.0", "gpu-hardware-fault"),
    ],
)
def test_the_cluster_alone_finds_causes_in_logs(component, line, name):
    (finding,) = c.failing(component, log=line)
    assert finding.id == name
    assert line in text(finding)


@pytest.mark.parametrize(
    ("component", "event", "name"),
    [
        ("plugin", 'FailedCreatePodSandBox: no runtime for "nvidia" is configured', "runtime-handler-missing"),
        ("driver", "fork/exec /usr/bin/nvidia-container-runtime: no such file or directory", "runtime-binary-missing"),
        ("driver", 'exec: "nvidia-container-runtime": executable file not found in $PATH', "runtime-binary-missing"),
    ],
)
def test_the_cluster_alone_finds_causes_in_events(component, event, name):
    assert verdicts(c.failing(component, c.SANDBOX, event=event)) == [(name, "error")]


@pytest.mark.parametrize(("code", "name"), [(1, "driver-pod-failing"), (255, "pod-starting")])
def test_a_driver_that_builds_again_is_failing_unless_reboots_ended_it(code, name):
    (finding,) = c.failing("driver", b.container(ready=False, restarts=4, previous_exit_code=code), changed=b.JUST_NOW)
    assert finding.id == name


def test_a_users_pod_does_not_speak_for_the_driver():
    assert c.workload_says("The database driver is in use", containers=[c.CRASH]) == []


def test_a_log_that_was_refused_counts_as_unseen():
    view = ClusterView(b.NOW, (b.host(),), b.cluster(), pod_evidence={"uid": PodEvidence(log=("(no log: forbidden)",))})
    assert build_report(view, []).unseen == ["Some pods' events or logs, for example (no log: forbidden)."]


def test_a_missing_handler_is_normal_until_the_toolkit_is_up():
    young = {
        name: b.operand_pod(name, phase="Pending", containers=[c.WAIT], changed=b.JUST_NOW) for name in b.CONTAINERS
    }
    events = {young["plugin"].name: 'FailedCreatePodSandBox: no runtime for "nvidia" is configured'}
    cluster = b.operator_cluster(c.EMPTY_OPERATOR, operands=young.values())
    assert verdicts(look(b.clean_host(), cluster=cluster, events=events)) == [("pod-starting", "warning")]


def test_the_hosts_facts_overrule_an_old_log():
    plugin = b.plugin_pod(containers=[c.CRASH])
    logs = {plugin.name: "Driver/library version mismatch"}
    assert verdicts(look(b.host(), cluster=b.cluster(c.EMPTY, plugin_pods=[plugin]), logs=logs)) == [
        ("plugin-crash-looping", "error")
    ]


def test_unhealthy_gpus_come_with_their_pods_and_the_xid():
    cluster = b.cluster(b.node(allocatable={}), pods=[b.workload("train", gpus=2)])
    (cause,) = look(b.host(**c.kernel_says(c.xid(48))), cluster=cluster)
    assert (cause.id, cause.symptoms) == ("gpu-xid", ("gpus-unhealthy",))
    finding, _unknown = look(b.host(**c.kernel_says("NVRM: Xid (PCI:0000:01:00): 999")), cluster=cluster)
    assert finding.id == "gpus-unhealthy"
    assert finding.evidence[1:] == (
        "Kernel log: NVRM: Xid (PCI:0000:01:00): 999",
        "default/train holds nvidia.com/gpu=2",
    )


def test_the_unlisted_driver_is_only_the_likely_cause_of_a_hang():
    versions = dict.fromkeys(("loaded", "on_disk", "library"), "575.57.08")
    cluster = b.operator_cluster(
        b.operator_node(offers=c.MIXED),
        operands=b.operand_pods(driver=None),
        pods=[c.HUNG, b.workload("web", gpus=0, deleted=b.LONG_AGO)],
        policy=b.policy(driver__enabled=False, mig__strategy="mixed"),
    )
    (finding,) = look(b.host(versions=versions, kernel__next_module_version="575.57.08"), cluster=cluster)
    assert (finding.id, finding.severity) == ("mixed-mig-hang", "error")
    assert "likely" in finding.summary and "default/web: Terminating" in text(finding)
    assert "likely" not in text(CASES["mixed-mig-hang"][0][0])


@pytest.mark.parametrize(
    "pods",
    [
        [replace(c.HUNG, changed=b.JUST_NOW)],
        [b.workload("old", deleted=b.JUST_NOW)],
        [b.workload("job", deleted=b.LONG_AGO, phase="Succeeded")],
        [b.workload("web", gpus=0, deleted=b.LONG_AGO), b.workload("train", gpus=4)],
    ],
    ids=["just scheduled", "just deleted", "kept by a finalizer", "no free GPU"],
)
def test_these_pods_are_not_stuck(pods):
    assert look(cluster=b.cluster(pods=pods)) == []


def test_a_stalled_upgrade_names_who_uses_the_budget():
    (finding,) = CASES["upgrade-stalled"][0]
    assert finding.severity == "error"
    assert "gpu-1 uses the budget: upgrade-done, cordoned" in finding.evidence
    assert verdicts(c.rollout("upgrade-done", "upgrade-required")) == [("upgrade-stalled", "warning")]


def test_a_wrong_image_tag_stalls_an_upgrade_without_ever_failing_it():
    timer = {f"{label.UPGRADE}-validation-start-time": str(b.NOW - 3 * 86400)}
    first = b.operator_node(labels={label.UPGRADE_STATE: "pod-restart-required"}, annotations=timer)
    second = b.operator_node("gpu-2", {label.UPGRADE_STATE: "upgrade-required"})
    operands = [*b.operand_pods(driver=b.operand_pod("driver", containers=[c.PULL])), *b.operand_pods("gpu-2")]
    stalled, pull = look(cluster=b.operator_cluster(first, second, operands=operands))
    assert verdicts([stalled, pull]) == [("upgrade-stalled", "error"), ("driver-image-pull", "error")]
    assert "pod-restart-required, for 3 days" in text(stalled)


def test_a_node_that_a_run_left_behind_becomes_an_error():
    found = c.without_operands(
        {label.PHASE: "cleaned", label.FENCE: "false"}, turns={b.NODE: Turn("migrate", False, b.BOOTED)}
    )
    assert verdicts(found) == [("node-out-of-service", "error")]


def test_pods_that_may_not_be_listed_are_not_missed():
    cluster = b.operator_cluster(c.EMPTY_OPERATOR, operands=[], forbidden=("GET /api/v1/pods: forbidden",))
    assert verdicts(look(cluster=cluster)) == [("cluster-forbidden", "error")]
    assert look(cluster=b.cluster(forbidden=("GET /api/v1/namespaces/a/secrets: forbidden",))) == []


def test_a_limit_leaves_the_other_nodes_out():
    cluster = b.cluster(b.node(), b.node("gpu-2", offers={}))
    assert [finding.node for finding in look(b.host(), cluster=cluster)] == ["gpu-2"]
    assert look(b.host(), cluster=cluster, only_hosts=True) == look(cluster=cluster, set_aside=("gpu-2",)) == []


def test_one_machines_facts_do_not_explain_anothers_pods():
    cluster = b.cluster(c.EMPTY, plugin_pods=[b.plugin_pod(containers=[c.CRASH])])
    found = look(b.host(boot_id="another", **c.UPGRADED), cluster=cluster)
    assert {(f.node, f.id) for f in found} == {
        (b.NODE, "host-is-not-its-node"),
        (b.NODE, "plugin-crash-looping"),
        (f"host {b.NODE}", "driver-version-mismatch"),
    }


def test_the_first_pods_to_inspect_cover_each_kind_of_trouble():
    nodes = [b.node(f"gpu-{number}", ready=number != 1) for number in range(1, 50)]
    plugins = [b.plugin_pod(node.name, containers=[c.CRASH]) for node in nodes]
    cluster = b.cluster(*nodes, plugin_pods=plugins, pods=[replace(c.HUNG, node="gpu-49"), b.workload("fine", "gpu-2")])
    chosen = pods_to_inspect(ClusterView(b.NOW, cluster=cluster))
    assert [pod.component for pod in chosen[:2]] == ["plugin", None]
    assert len(chosen) == 48 + 1


@pytest.mark.parametrize(("reloaded", "expected"), [(b.NOW - 60, ["train"]), (b.BOOTED, [])])
def test_a_running_pod_is_inspected_only_after_a_reload(reloaded, expected):
    view = ClusterView(b.NOW, (b.host(systemd_reload_time=reloaded),), b.cluster(pods=[b.workload("train")]))
    assert [pod.name for pod in pods_to_inspect(view)] == expected


def test_users_logs_and_secrets_stay_out():
    (finding,) = c.workload_says("Private words\nFailed to initialize NVML: Unknown Error")
    assert "Private" not in text(finding)
    assert "hunter2" not in text(c.plugin_says("password=hunter2", containers=[c.CRASH])[0])
    said = {"uid-train": PodEvidence(log=("Private words",)), b.plugin_pod().uid: PodEvidence(log=("Starting",))}
    members = repr(bundle_members(ClusterView(b.NOW, (), b.cluster(pods=[b.workload("train")]), pod_evidence=said)))
    assert "Starting" in members and "Private" not in members


@given(st.sets(st.sampled_from(sorted(CATALOGUE))) | st.just(set(CATALOGUE)))
def test_folding_ends_and_loses_nothing(names):
    folded = folding.fold(CATALOGUE[name](b.NODE) for name in sorted(names))
    assert sorted(name for finding in folded for name in (finding.id, *finding.symptoms)) == sorted(names)


def test_no_symptom_is_its_own_cause():
    order = list(TopologicalSorter(folding.CAUSE_IDS).static_order())
    assert order.index("driver-version-mismatch") < order.index("plugin-crash-looping")


def test_a_stray_library_is_not_sent_to_a_reboot():
    (finding,) = c.on_host(smi__status="mismatch", smi__library_version="535.104")
    assert ("A reboot won't cure it" in finding.summary, "ldconfig -p" in finding.fix) == (True, True)


@pytest.mark.parametrize("facts", [{}, c.SXM])
def test_a_workloads_log_does_not_overrule_the_hosts_fabric(facts):
    cluster = b.cluster(pods=[b.workload("train", containers=[c.CRASH])])
    assert look(b.host(**facts), cluster=cluster, logs={"train": "logging system not yet initialized"}) == []


@pytest.mark.parametrize(("phase", "found"), [("Failed", []), ("Running", ["operator-failing"])])
def test_an_evicted_operator_pod_is_history(phase, found):
    pod = b.pod("gpu-operator-old", labels={"app": "gpu-operator"}, phase=phase, containers=[c.CRASH])
    assert [finding.id for finding in look(cluster=b.operator_cluster(pods=[pod]))] == found


UNPARSED = {
    "id": "runtime-config-unreadable",
    "summary": "It can't be read.",
    "evidence": ["line 3"],
    "fix": "Mend it.",
}
BY_CDI = b.daemonset(
    containers=[
        {"name": "nvidia-device-plugin-ctr", "env": [{"name": "DEVICE_LIST_STRATEGY", "value": "envvar,cdi-cri"}]}
    ]
)
NO_HOOK = "error running createContainer hook #0: fork/exec /usr/local/nvidia/toolkit/nvidia-cdi-hook: no such file"
UNLABELLED = {label.PCI: None, label.GPU_PRESENT: None}
OUT = b.cluster(turns={b.NODE: Turn("repair", False, b.NOW)})
NOT_HEALTHY = {
    "cluster-unreachable": look(b.host(), cluster_error="Unauthorized"),
    "cluster-forbidden": look(cluster=b.cluster(forbidden=("GET /apis/nvidia.com/v1/clusterpolicies: forbidden",))),
    "host-without-node": look(b.host("other", node=None), cluster=b.cluster()),
    "host-facts-incomplete": look(b.host(unread={"packages": "It is larger than the limit"})),
    "no-gpu": look(b.host(gpus=[]), cluster=b.cluster(b.node(offers={}))),
    "plugin-missing": look(cluster=b.cluster(b.node(), b.node("gpu-2", UNLABELLED, {}, had_gpus=True), plugin_pods=[])),
    "runtime-config-unreadable": look(b.host(runtime__problems=[UNPARSED])),
    "operand-failing": look(cluster=b.cluster(pods=[b.pod("mps", component="mps", containers=[c.CRASH])])),
    "cdi-spec-stale": look(b.host(runtime__cdi_specs=c.spec(["/a"])), cluster=b.cluster(daemonsets=(BY_CDI,))),
    "cdi-spec-stale, by a pod's word": c.workload_says(event=NO_HOOK, containers=[c.SANDBOX]),
    "node-out-of-service": look(cluster=OUT, run_at_work=False),
}


@pytest.mark.parametrize("name", NOT_HEALTHY)
def test_what_is_broken_or_could_not_be_read_is_an_error(name):
    assert (name.partition(",")[0], "error") in verdicts(NOT_HEALTHY[name])

from dataclasses import replace

import pytest
import yaml

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.catalogue import CATALOGUE, apply_waivers, declare
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.driver_target import check_driver_target
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.tables import generation_of
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.facts import Versions
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b
from support.guards import migration_findings, with_guards
from support.refusal_cases import CASES, DEBIAN, MIXED_MIG, WEB, budget, cards, plan, rehearsed, with_node

CLEANED = {label.PHASE: "cleaned", label.FENCE: "false"}


def verdicts(findings):
    return [(finding.id, finding.severity) for finding in findings]


@pytest.mark.parametrize("name", CASES)
def test_it_fires_alone_with_evidence_and_a_fix(name):
    (finding,) = CASES[name][0]
    assert (finding.id, finding.severity) == (name, CATALOGUE[name].severity)
    assert finding.summary and finding.evidence and finding.fix


@pytest.mark.parametrize("name", CASES)
def test_a_near_miss_passes(name):
    assert CASES[name][1] == []


@pytest.mark.parametrize("version", ["v25.3.0", "v25.10.1", "v26.3.3", "v26.7.0"])
def test_the_rules_read_the_real_charts_values(upstream, version):
    defaults = yaml.safe_load((upstream / "gpu-operator" / version / "values.yaml").read_text())
    cluster = b.cluster(b.node(taints=({"key": b.GPU, "effect": "NoSchedule"},)), b.node("gpu-2"))

    def ids(host):
        older = replace(host, facts=replace(host.facts, versions=Versions("550.90.07")))
        migration = b.migration_plan(older, effective_values=defaults, chart_version=version)
        return {finding.id for finding in migration_findings(migration, cluster)}

    assert ids(b.host()) == set()
    assert ids(b.host(os=DEBIAN, platform="vgpu")) == {"no-driver-image", "vgpu-guest"}
    assert ids(cards("0x1db4")) == ({"gpu-too-old"} if version == "v26.7.0" else set())


def test_all_problems_come_at_once_and_errors_first():
    host = b.host(secure_boot=True, os=DEBIAN, runtime__managed_by="Kubespray")
    found = plan(host, cluster=b.cluster(pods=[b.pod("shell")]), rights=("patch nodes",))
    assert {f.id for f in found[:-1]} == {"missing-rights", "bare-pods", "no-driver-image", "secure-boot-unsigned"}
    assert found[-1].id == "runtime-config-managed"


def test_without_a_chart_the_values_are_not_guessed():
    host = b.host(os=DEBIAN, modules_loaded=["nvidia_peermem"])
    cluster = b.cluster(b.node(labels={label.PCI: None}), pods=[b.pod("shell")])
    assert verdicts(migration_findings(b.migration_plan(host, effective_values={}), cluster)) == [
        ("bare-pods", "error")
    ]


def test_a_skipped_node_is_not_judged():
    skipped = b.node_plan(b.host(secure_boot=True, boot_id="another"), "skip", resources=None)
    assert plan(skipped, cluster=b.cluster(pods=[b.pod("shell")])) == []


def test_an_unreachable_host_is_refused_even_if_its_node_is_done():
    found = plan(b.node_plan(b.host(error="timed out"), "skip"), cluster=with_node(labels={label.PHASE: "done"}))
    assert verdicts(found) == [("host-unreachable", "error")]


@pytest.mark.parametrize("owner", ["operator", "host"])
def test_a_half_migrated_node_is_not_refused_for_that(owner):
    cluster = with_node(labels=CLEANED, offers={}, cordoned=True, ready=False, boot_id="before-the-reboot")
    assert plan(b.node_plan(b.clean_host(), "resume"), cluster=cluster, choices={"driver_owner": owner}) == []


def test_a_clone_of_a_half_migrated_node_is_not_taken_for_it():
    cluster = b.cluster(b.node(labels=CLEANED), b.node("gpu-2"))
    (finding,) = plan(b.node_plan(b.host(boot_id="boot-gpu-2"), "resume"), cluster=cluster)
    assert (finding.id, finding.evidence[-1]) == ("host-is-not-its-node", "The host is Node gpu-2")


def test_an_interrupted_purge_may_go_on():
    found = plan(b.node_plan(rehearsed("dpkg-broken"), "resume"), cluster=with_node(labels={label.PHASE: "drained"}))
    assert verdicts(found) == [("dpkg-broken", "warning")]


def test_a_problem_that_only_the_node_knows_is_passed_on():
    (finding,) = plan(rehearsed("something-new"))
    assert (finding.id, finding.severity, finding.fix) == ("something-new", "error", "Mend it.")


def test_a_budget_names_itself_and_its_pods():
    (finding,) = CASES["disruption-budget"][0]
    assert "default/web" in finding.summary
    assert finding.evidence == ("default/web",)


def test_a_budget_that_our_own_drain_used_up_does_not_block_the_rerun():
    turns = {"gpu-2": Turn("migrate", False, 0)}
    cluster = b.cluster(b.node(), b.node("gpu-2"), pods=[WEB], budgets=(budget(),), turns=turns)
    assert verdicts(plan(b.host(), b.host("gpu-2"), cluster=cluster)) == [("disruption-budget", "warning")]


@pytest.mark.parametrize(
    ("step", "node"),
    [
        (b.node_plan(resources=None), b.node(allocatable={})),
        (b.node_plan(action="resume", resources=None), b.node(labels=CLEANED)),
        (b.node_plan(resources={b.GPU: 8}), b.node()),
        (b.node_plan(b.host(mismatch=True, versions__library="570.195.03")), b.node()),
        (b.node_plan(resources={b.GPU: 6}), b.node(labels={"nvidia.com/gpu.replicas": "2"}, offers={b.GPU: 6})),
    ],
    ids=["nothing offered", "resumed without one", "not the record", "mismatch", "three of four time-sliced"],
)
def test_unhealthy_baselines(step, node):
    assert verdicts(plan(step, cluster=b.cluster(node))) == [("unhealthy-baseline", "error")]


def test_a_gpu_that_is_passed_through_is_not_missed():
    host = b.host(gpus=[b.gpu(0), b.gpu(1, driver="vfio-pci")])
    assert plan(b.node_plan(host, resources={b.GPU: 1}), cluster=with_node(offers={b.GPU: 1})) == []


def test_debian_is_offered_the_host_driver_and_passes_with_it():
    assert "gpu_driver_owner=host" in CASES["no-driver-image"][0][0].fix
    assert plan(b.host(os=DEBIAN, secure_boot=True), choices={"driver_owner": "host"}) == []


def test_the_hosts_apt_lists_refuse_no_node_since_the_driver_image_is_tried():
    host = b.host(kernel__next_headers_available=False)
    assert verdicts(plan(host)) == [("kernel-headers-unavailable", "warning")]
    assert plan(host, driver__usePrecompiled=True) == []


def test_a_node_is_judged_by_the_nvidiadriver_that_selects_it():
    drivers = ({"metadata": {"name": "new"}, "spec": {"version": "595.91.07", "nodeSelector": {"pool": "new"}}},)
    for pool, expected in (("new", [("gpu-too-old", "error")]), ("old", [])):
        cluster = b.cluster(b.node(labels={"pool": pool}), drivers=drivers)
        assert verdicts(plan(cards("0x1db4"), cluster=cluster, driver__nvidiaDriverCRD__enabled=True)) == expected


def test_the_operators_own_nfd_is_no_second_one():
    nfd = b.nfd_daemonset(metadata={"annotations": b.policy()["metadata"]["annotations"]})
    assert plan(cluster=b.cluster(daemonsets=(nfd,), policy=b.policy())) == []


def test_a_waiver_turns_a_guess_into_a_warning():
    assert "add secure-boot-unsigned to gpu_waive" in plan(b.host(secure_boot=True))[0].fix
    found = plan(b.host(secure_boot=True), choices={"waive": ("secure-boot-unsigned",)})
    assert verdicts(found) == [("secure-boot-unsigned", "warning")]


def test_a_certain_refusal_stays():
    found = plan(b.host(boot_id="another"), choices={"waive": ("host-is-not-its-node",)})
    assert verdicts(found) == [("waiver-invalid", "error"), ("host-is-not-its-node", "error")]


def test_a_misspelt_waiver_gets_the_nearest_id():
    assert CASES["waiver-invalid"][0][0].evidence == ("Did you mean gpu-too-old?",)


def test_waivers_can_be_applied_twice():
    waive = ("secure-boot-unsigned", "nonsense")
    once = plan(b.host(secure_boot=True, platform="vgpu"), choices={"waive": waive})
    assert apply_waivers(once, waive) == once


def test_an_id_has_one_meaning():
    with pytest.raises(ValueError, match="declared twice"):
        declare("bare-pods", "Something else.", "Nothing.")


def test_a_rollback_is_checked_for_its_drain_only():
    step = b.node_plan(b.operator_host(secure_boot=True), "roll-back", resources=None)
    cluster = b.operator_cluster(pods=[b.pod("shell")])
    assert verdicts(with_guards("rollback", [step], cluster)) == [("bare-pods", "error")]
    assert with_guards("rollback", [b.node_plan(action="discard", drains=False)], cluster) == []


@pytest.mark.parametrize("version", ["570.124.06", "570.133.20", "570.148.08", "570.158.01", "575.57.08"])
def test_only_the_unlisted_mixed_mig_version_is_called_likely(version):
    (finding,) = check_driver_target(version, "auto", [b.host(gpus=MIXED_MIG)])
    assert ("likely" in finding.summary) == (version == "575.57.08")


@pytest.mark.parametrize(
    ("version", "module", "host", "expected"),
    [
        ("570.172.08", "auto", b.host(gpus=MIXED_MIG), []),
        ("580.126.09", "auto", b.host(nvswitch=4), ["driver-known-bad"]),
        ("580.126.09", "auto", b.host(), []),
        ("595", "auto", cards("0x15f8"), ["gpu-too-old"]),
        ("sha256:5950", None, cards("0x15f8"), []),
        ("580.126.20", "proprietary", cards("0x2901"), ["gpu-module-type"]),
        ("595.91.07", "open", cards("0xffff"), []),
    ],
)
def test_driver_targets(version, module, host, expected):
    assert [finding.id for finding in check_driver_target(version, module, [host])] == expected


@pytest.mark.parametrize(
    ("device_id", "name"),
    {
        "0x102d": "Kepler",  # K80
        "0x13f2": "Maxwell",  # M60
        "0x1b38": "Pascal",  # P40
        "0x1db6": "Volta",  # V100
        "0x1eb8": "Turing",  # T4
        "0x20b2": "Ampere",  # A100
        "0x2236": "Ampere",  # A10
        "0x2335": "Hopper",  # H200
        "0x2342": "Grace Hopper",
        "0x27b8": "Ada",  # L4
        "0x2b85": "Blackwell",  # RTX 5090
    }.items(),
)
def test_generations(device_id, name):
    assert generation_of(device_id).name == name

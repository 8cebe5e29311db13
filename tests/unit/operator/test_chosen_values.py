"""CDI, the default runtime and MOFED: what a run chooses, and what it refuses of the user's own values."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.chart import Chart
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import env, env_of, lookup, merge
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.workloads import DaemonSet
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate.inherited import inherit
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.chosen_values import choose_values
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.driver_settings import parse_groups
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.injection import Injection
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings, operator_values
from support import builders as b
from support import diagnosis_cases, rollout_cases
from support.guards import migration_findings

CHART = Chart("", "gpu-operator", "v26.3.3", b.values(), "")
OLD = "containerd://1.6.20~ds1"
CDI_NAMES = "cdi-annotations,cdi-cri"
AS_DEFAULT, MODE = "NVIDIA_RUNTIME_SET_AS_DEFAULT", "NVIDIA_CONTAINER_RUNTIME_MODE"
RUNC = b.host(runtime__default_handler="runc", runtime__default_is_nvidia=False)
EXPORTER = b.workload("exporter", gpus=0, containers=[b.container(image="nvcr.io/nvidia/k8s/dcgm-exporter:4.1.1")])
CDI_ON, CDI_OFF = ({"cdi": {"enabled": state}} for state in (True, False))


def toolkit(**variables):
    return {"toolkit": {"env": env(variables)}}


def by_variable(devices, **changes):
    return b.workload("monitor", gpus=0, visible_devices=devices, **changes)


def effective(cluster, settings, inherited=None):
    installed = cluster.operator_release.values if cluster.operator_release else {}
    values = operator_values(settings, CHART.defaults, inherited or {}, installed)
    return merge(CHART.defaults, values, *(choice.values for choice in choose_values(values, CHART, settings, cluster)))


def migration(cluster=None, hosts=None, **settings):
    """The values that a migration would run under, and its errors."""
    cluster, hosts, settings = cluster or b.cluster(), hosts or [b.host()], OperatorSettings(**settings)
    inheritance = inherit(cluster, hosts, settings, lambda namespace, name: None)
    values = effective(cluster, settings, inheritance.inherited.values)
    findings = [*inheritance.findings, *migration_findings(b.migration_plan(*hosts, effective_values=values), cluster)]
    return values, {finding.id for finding in findings if finding.severity == "error"}


@pytest.mark.parametrize(
    ("runtime", "cdi", "refusal"),
    [
        (OLD, False, "cdi-unsupported"),
        ("docker://27.5.1", False, "cdi-unsupported"),
        ("containerd://1.7.27-k3s1", False, "rke2-cdi-unsupported"),
        ("containerd://1.7.24~ds1", True, None),
        ("containerd://2.0.4-k3s2", True, None),
        ("cri-o://1.31.2", True, None),
    ],
)
def test_cdi_is_off_where_the_runtime_cannot_take_it_and_the_users_own_value_is_refused(runtime, cdi, refusal):
    cluster = b.cluster(b.node(runtime=runtime))
    values, errors = migration(cluster, [RUNC])
    assert (values["cdi"]["enabled"], errors) == (cdi, set())
    assert migration(cluster, [RUNC], values=CDI_ON)[1] == ({refusal} if refusal else set())


def test_an_old_node_outside_this_run_turns_cdi_off_too():
    assert migration(b.cluster(b.node(), b.node("gpu-2", runtime=OLD)))[0]["cdi"]["enabled"] is False


def test_cdi_is_not_taken_from_nodes_that_serve_with_it():
    nodes = b.node(runtime=OLD), b.operator_node("gpu-2")
    values, errors = migration(rollout_cases.served(*nodes, operands=b.operand_pods("gpu-2")), [RUNC])
    assert (values["cdi"]["enabled"], errors) == (True, {"cdi-unsupported"})


@given(
    devices=st.sampled_from(["", "void", "none", "all", "0", "0,1", "GPU-1"]),
    gpus=st.integers(0, 1),
    runtime_class=st.sampled_from(["", "nvidia"]),
    host=st.sampled_from([b.host(), RUNC]),
    runtime=st.sampled_from([OLD, "containerd://1.7.24"]),
)
def test_by_default_every_pod_keeps_its_gpus_and_none_gains_any(devices, gpus, runtime_class, host, runtime):
    if gpus and host is RUNC:
        runtime_class = "nvidia"
    pod = b.workload("job", gpus=gpus, visible_devices=devices, runtime_class=runtime_class)
    values, errors = migration(b.cluster(b.node(runtime=runtime), pods=[pod]), [host])
    assert not errors
    assert env_of(values, "toolkit.env") == {AS_DEFAULT: "false" if host is RUNC else "true", MODE: "auto"}


@pytest.mark.parametrize(
    ("pod", "own"),
    [
        (by_variable("all"), toolkit(**{AS_DEFAULT: "false"})),
        (EXPORTER, toolkit(CONTAINERD_SET_AS_DEFAULT="false")),
        (by_variable("0", runtime_class="nvidia"), toolkit(**{MODE: "cdi"})),
        (by_variable("none"), toolkit(**{MODE: "cdi"})),
        (b.workload("train"), merge(CDI_OFF, toolkit(**{AS_DEFAULT: "false"}))),
    ],
)
def test_a_value_that_would_take_a_pods_gpus_is_refused_and_both_remedies_work(pod, own):
    def errors(pod, values):
        return migration(b.cluster(pods=[pod]), values=values)[1]

    assert errors(pod, own) == {"visible-devices-pods"}
    assert not errors(pod, merge(own, toolkit(**{AS_DEFAULT: "true", MODE: "auto"})))
    assert not errors(replace(pod, runtime_class="nvidia"), merge(own, toolkit(**{MODE: "auto"})))


def test_the_toolkits_other_name_for_the_default_is_honoured():
    values, errors = migration(b.cluster(pods=[by_variable("all")]), values=toolkit(CONTAINERD_SET_AS_DEFAULT="true"))
    assert (env_of(values, "toolkit.env")[AS_DEFAULT], errors) == ("true", set())
    assert not Injection.of_operator(merge(CDI_ON, toolkit(CONTAINERD_SET_AS_DEFAULT="true")), "v26.3.3").by_default


def test_hosts_that_differ_in_their_default_need_a_decision():
    cluster, hosts = b.cluster(b.node(), b.node("gpu-2")), [RUNC, b.host("gpu-2")]
    assert migration(cluster, hosts)[1] == {"mixed-runtimes"}
    assert not migration(cluster, hosts, values=toolkit(**{AS_DEFAULT: "true"}))[1]


def test_a_late_node_does_not_change_the_toolkit_of_those_that_serve():
    assert not env_of(migration(rollout_cases.served())[0], "toolkit.env")


def after_canary(installed, *pods, node=None):
    """gpu-2 runs the operator's toolkit under these values, and gpu-1 waits."""
    policy = b.policy()
    release = replace(rollout_cases.INSTALLED, values=merge(rollout_cases.INSTALLED.values, installed))
    return rollout_cases.served(
        node or b.node(),
        b.operator_node("gpu-2"),
        operands=b.operand_pods("gpu-2"),
        pods=pods,
        policy={**policy, "spec": merge(policy["spec"], installed)},
        releases={(release.namespace, release.name): release},
    )


@pytest.mark.parametrize(("canary", "like", "unlike"), [("true", b.host(), RUNC), ("false", RUNC, b.host())])
def test_a_host_that_differs_from_the_canary_needs_a_decision(canary, like, unlike):
    cluster = after_canary(toolkit(**{AS_DEFAULT: canary, MODE: "auto"}))
    assert migration(cluster, [like])[1] == set()
    assert migration(cluster, [unlike])[1] == {"mixed-runtimes"}
    assert migration(cluster, [unlike], values=toolkit(**{AS_DEFAULT: canary}))[1] == set()


def test_an_operator_that_has_served_no_node_yet_takes_the_hosts_setting():
    values, errors = migration(replace(after_canary({}), pods=(b.plugin_pod(),)), [b.host()])
    assert (env_of(values, "toolkit.env")[AS_DEFAULT], errors) == ("true", set())


def test_a_migration_takes_no_gpus_from_the_nodes_that_are_done():
    installed = toolkit(**{AS_DEFAULT: "false", MODE: "auto"})
    cluster = after_canary(installed, b.workload("train", "gpu-2"), node=b.node(runtime=OLD))
    assert migration(cluster, [RUNC], values=CDI_OFF)[1] == {"visible-devices-pods"}
    assert not migration(cluster, [RUNC], values=merge(CDI_OFF, toolkit(**{AS_DEFAULT: "true"})))[1]


def test_the_other_name_in_the_release_outlives_turning_cdi_on():
    cluster = after_canary(merge(CDI_OFF, toolkit(CONTAINERD_SET_AS_DEFAULT="true")))
    assert Injection.of_operator(effective(cluster, OperatorSettings(values=CDI_ON)), CHART.version).by_default


@pytest.mark.parametrize("runtime", ["containerd://1.7.27-k3s1", "containerd://2.0.4-k3s2"])
def test_k3s_would_lose_nvidias_runtime_as_its_default(runtime):
    cluster = b.cluster(b.node(runtime=runtime))
    assert migration(cluster)[1] == {"visible-devices-pods"}
    assert migration(cluster, [RUNC])[1] == set()


def without_cdi(*pods, **changes):
    return rollout_cases.served(pods=pods, policy=b.policy(cdi__enabled=False), **changes)


def test_a_newer_chart_does_not_turn_cdi_on():
    assert effective(without_cdi(), OperatorSettings())["cdi"]["enabled"] is False


def test_turning_cdi_on_keeps_the_runtime_unless_the_user_says_otherwise():
    cluster = without_cdi(EXPORTER)

    def errors(own):
        values = effective(cluster, OperatorSettings(values=own))
        return rollout_cases.found(cluster, rollout_cases.change(cluster, values))

    assert not errors(CDI_ON)
    assert errors(merge(CDI_ON, toolkit(**{AS_DEFAULT: "false"}))) == {"visible-devices-pods"}


def test_rdma_uses_the_hosts_mofed_unless_the_network_operator_has_one():
    def host_mofed(cluster=None, **settings):
        values, errors = migration(cluster, **settings)
        return lookup(values, "driver.rdma.useHostMofed"), errors

    network_operator = b.cluster(daemonsets=(b.daemonset("mofed", "mofed-container"),))
    group = {"name": "a", "nodeSelector": {"type": "a"}, "rdma": {"enabled": True}}
    assert host_mofed() == (None, set())
    assert host_mofed(rdma=True) == host_mofed(groups=parse_groups([group])) == (True, set())
    assert host_mofed(network_operator, rdma=True) == (None, set())
    assert host_mofed(rdma=True, values={"driver": {"rdma": {"useHostMofed": False}}})[1] == {"mofed-never-ready"}


def test_install_refuses_rdma_that_would_wait_for_ever():
    cluster = rollout_cases.served()
    change = rollout_cases.change(cluster, {"driver": {"rdma": {"enabled": True, "useHostMofed": False}}})
    assert rollout_cases.found(cluster, change) == {"mofed-never-ready"}


@pytest.mark.parametrize(
    ("runtime", "strategy", "hosts", "broken"),
    [
        (OLD, CDI_NAMES, [], True),
        (OLD, "envvar,cdi-annotations", [], False),
        ("containerd://1.7.24", CDI_NAMES, [], False),
        ("containerd://1.7.24", CDI_NAMES, [b.host()], True),
        ("containerd://1.7.24", CDI_NAMES, [b.host(runtime__enable_cdi=True)], False),
        ("containerd://2.1.0", CDI_NAMES, [b.host()], False),
        ("containerd://2.1.0", CDI_NAMES, [b.host(runtime__enable_cdi=False)], True),
    ],
)
def test_diagnose_sees_cdi_names_on_a_runtime_without_cdi(runtime, strategy, hosts, broken):
    raw = b.changed(b.daemonset().raw)
    raw["spec"]["template"]["spec"]["containers"][0]["env"] = env({"DEVICE_LIST_STRATEGY": strategy})
    cluster = b.cluster(b.node(runtime=runtime), daemonsets=(DaemonSet(raw),))
    found = [finding.id for finding in diagnosis_cases.look(*hosts, cluster=cluster)]
    assert found == (["cdi-unsupported"] if broken else [])

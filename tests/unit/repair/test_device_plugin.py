import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.repair.package_sets import Needs, choose_packages
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.toolkit import choose_version
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.driver_target import module_type_for
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import env
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.selectors import blocking_taints
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.sharing import config_faults
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.device_plugin import (
    checks,
    manifest,
    plan,
    release,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.device_plugin.release import (
    PluginSettings,
    Wanted,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import ClusterRecord
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b
from support.diagnosis_cases import RUNC, TAINT, UPGRADED

NO_TOOLKIT = {"rehearsal": {"toolkit_needed": True, "toolkit_offered": False}}
ASKED = {"rehearsal": {"version": "580.105.08"}}
BY_CLASS = {"runtimeClassName": "nvidia"}
UBUNTU = "nvidia-dkms-580 nvidia-headless-580 nvidia-utils-580"
UBUNTU_OPEN = "nvidia-dkms-580-open nvidia-headless-580-open nvidia-utils-580"
IDLE = b.cluster(b.node(offers={}), plugin_pods=[])


def wanted(config=None, **spec):
    daemonset = b.daemonset(**{"nodeSelector": {label.GPU_PRESENT: "true"}, **spec})
    daemonset.pod_spec["containers"][0].setdefault("env", []).append({"name": "DEFAULT_CONFIG", "value": "a"})
    return Wanted(daemonset, "0.17.1", False, {}, configs={"a": config} if config else {})


def sharing(replicas, method="timeSlicing", **more):
    return yaml.safe_dump({"sharing": {method: {"resources": [{"name": b.GPU, "replicas": replicas}], **more}}})


def decided(host, cluster=None, plugin=None, renewed=()):
    cluster = cluster or b.cluster()
    return plan.Decider(plugin or wanted(), renewed).decide(host, cluster.nodes[host.node], cluster)


@pytest.mark.parametrize(
    ("host", "cluster", "spec", "action", "runtime"),
    [
        (b.host(), None, {}, "verify", ""),
        (b.host(**RUNC), IDLE, {}, "set-runtime", "default"),
        (b.host(**RUNC), None, {}, "verify", ""),  # it serves, so it has some other way
        (b.host(**RUNC), IDLE, BY_CLASS, "verify", ""),
        (b.host(**RUNC, runtime__handlers=[]), IDLE, BY_CLASS, "set-runtime", "present"),
        (b.host(**NO_TOOLKIT), None, {}, "set-runtime", ""),
        (b.host(runtime__handlers=[b.handler(binary_exists=False)]), IDLE, {}, "set-runtime", "default"),
        (b.clean_host(**ASKED), IDLE, {}, "install-driver", "default"),
    ],
)
def test_only_a_change_to_the_host_drains(host, cluster, spec, action, runtime):
    found = decided(host, cluster, wanted(**spec))
    assert (found.action, found.runtime, found.drains) == (action, runtime, action != "verify")


def test_a_host_without_gpus_is_skipped_and_one_with_another_driver_is_not_done():
    assert decided(b.host(gpus=[])).action == "skip"
    assert [found.id for found in decided(b.host(**ASKED)).unmet] == ["node-not-done"]


def test_a_runtime_class_that_works_is_kept_for_a_new_plugin():
    cluster = b.cluster(runtime_handlers={"crun": "crun", "gpus": "nvidia"})
    assert (plan.working_class([b.host(**RUNC)], cluster), plan.working_class([b.host()], cluster)) == ("gpus", "")


@pytest.mark.parametrize(
    ("before", "after", "used", "drains"),
    [
        (None, sharing(4), 1, False),
        (sharing(4), sharing(2), 2, False),
        (sharing(4), sharing(2), 200, True),
        (sharing(2), None, 1, True),
        (None, sharing(2, renameByDefault=True), 1, True),
        (None, sharing(2, "mps"), 1, True),
        (sharing(2, "mps"), sharing(2, "mps"), 1, True),
    ],
)
def test_a_new_plugin_drains_only_where_running_pods_would_suffer(before, after, used, drains):
    running = wanted(before)
    pods = [b.workload("a", gpus=used)]
    cluster = b.cluster(
        pods=pods, daemonsets=[running.daemonset], plugin_configs={running.daemonset.title: running.configs}
    )
    found = decided(b.host(), cluster, wanted(after), [b.NODE])
    assert (found.action, found.cordons, found.drains) == ("change-plugin", True, drains)


def test_a_turn_that_the_released_version_left_is_finished_as_a_change_of_runtime():
    turn = Turn("device_plugin", False, 0, True, {"goal": {"resources": {b.GPU: 8}}})
    host = b.host(gpus=[{**b.facts()["gpus"][0], "mig_mode": "enabled"}])  # so that no count follows from its GPUs
    found = decided(host, b.cluster(b.node(offers={}), turns={b.NODE: turn}))
    assert (found.action, found.runtime, found.drains, found.resources) == ("resume", "default", True, {b.GPU: 8})


@pytest.mark.parametrize(
    ("host", "cluster", "repository", "refusals"),
    [
        (b.host(**NO_TOOLKIT), b.cluster(), True, []),
        (b.host(**NO_TOOLKIT), b.cluster(), False, ["toolkit-unavailable"]),
        (b.host(**NO_TOOLKIT, **UPGRADED), b.cluster(), False, ["driver-not-working"]),
        (b.clean_host(), IDLE, True, ["driver-not-working"]),
        (b.clean_host(**ASKED), IDLE, True, []),
        (b.clean_host(rehearsal={"version": "470.256.02"}), IDLE, True, ["gpu-too-new"]),
        (b.host(), b.operator_cluster(), True, ["operator-plugin-present"]),
        (b.host(), b.cluster(policy=b.policy()), True, ["operator-plugin-present"]),
        (b.host(), b.cluster(b.node(labels={label.FENCE: "false"}), policy=b.policy()), True, []),
    ],
)
def test_the_lowest_layer_in_the_way_is_named(host, cluster, repository, refusals):
    assert [found.id for found in checks.check_host(decided(host, cluster), wanted(), cluster, repository)] == refusals


@pytest.mark.parametrize(
    ("changes", "refusals"),
    [
        ({}, []),
        ({"pods": [b.operand_pod("plugin", "gpu-2")]}, ["operator-plugin-present"]),
        ({"pods": [b.plugin_pod("gpu-2", owner_name="another")]}, ["other-plugin-present"]),
        ({"pods": [b.operand_pod("plugin", "gpu-3")]}, []),
        ({"plugin_pods": []}, ["other-plugin-present"] * 2),  # GPUs from a plugin that we don't know
        ({"record": ClusterRecord("gpu-operator", "gpu-operator")}, ["migration-unfinished"]),
    ],
)
def test_nodes_outside_the_run_count_where_the_plugin_lands(changes, refusals):
    ours, unlabelled = b.node(labels={label.GPU_PRESENT: None}), b.node("gpu-3", {label.GPU_PRESENT: None})
    cluster = b.cluster(ours, b.node("gpu-2"), unlabelled, **changes)
    assert [found.id for found in checks.check_plugin(wanted(), [ours], (), cluster)] == refusals


def test_a_selector_that_leaves_the_node_out_is_refused():
    found = checks.check_plugin(wanted(nodeSelector={"pool": "a"}), [b.node()], (), b.cluster())
    assert [each.id for each in found] == ["plugin-cannot-land"]


@pytest.mark.parametrize(
    ("config", "asked", "has_gfd", "refused"),
    [
        (sharing(2), None, False, False),
        (sharing(2), "b", False, True),
        (sharing(1), None, False, True),
        (sharing("4"), None, False, True),
        ("sharing: {timeSlicing: {replicas: 4}}", None, False, True),
        ("version: v2", None, False, True),
        ("a: [", None, False, True),
        (sharing(2, "mps"), None, False, True),
        (sharing(2, "mps"), None, True, False),
    ],
)
def test_a_config_on_which_the_plugin_would_not_work_is_refused(config, asked, has_gfd, refused):
    found = checks.check_configs(wanted(config), [b.node(labels={label.PLUGIN_CONFIG: asked})], has_gfd, serving=True)
    assert [each.id for each in found] == ["plugin-config-invalid"] * refused


documents = st.recursive(
    st.none() | st.integers(-1, 3) | st.sampled_from(["v1", b.GPU]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["version", "sharing", "mps", "timeSlicing", "resources", "name", "replicas"]), inner
        )
    ),
)


@given(documents, documents)
def test_a_config_without_faults_tells_what_a_node_offers(whole, resources):
    for config in map(yaml.safe_dump, (whole, {"sharing": {"timeSlicing": {"resources": resources}}})):
        assert config_faults(config) or wanted(config).sharing_on(b.node()).offered({b.GPU: 4}, b.node())


def test_the_plain_daemonsets_settings_become_values_or_are_named():
    plain = b.daemonset(image="mirror.test/k8s-device-plugin:v0.17.4", runtimeClassName="nvidia")
    variables = {"PASS_DEVICE_SPECS": "true", "FAIL_ON_INIT_ERROR": "false", "DP_DISABLE_HEALTHCHECKS": "xids"}
    plain.pod_spec["containers"][0].update(args=["--mig-strategy=mixed"], env=env(variables))
    assert (
        manifest.as_values(plain, {}).items()
        >= {
            "migStrategy": "mixed",
            "compatWithCPUManager": True,
            "failOnInitError": False,
            "runtimeClassName": "nvidia",
            "image": {"repository": "mirror.test/k8s-device-plugin"},
        }.items()
    )
    assert manifest.without_a_value(plain, {}) == ["DP_DISABLE_HEALTHCHECKS"]
    plain.pod_spec["containers"][0].update(
        envFrom=[{"configMapRef": {"name": "a"}}], env=env({"NVIDIA_VISIBLE_DEVICES": "0,1"})
    )
    assert manifest.without_a_value(plain, {}) == ["NVIDIA_VISIBLE_DEVICES", "envFrom"]


@pytest.mark.parametrize(
    ("names", "needs", "chosen"),
    [
        (f"{UBUNTU} {UBUNTU_OPEN}", {}, UBUNTU),
        (UBUNTU_OPEN, {}, UBUNTU_OPEN),
        (UBUNTU_OPEN, {"module_type": "proprietary"}, ""),
        (
            "nvidia-dkms nvidia-dkms-open libnvidia-compute",
            {"module_type": "open"},
            "nvidia-dkms-open libnvidia-compute",
        ),
        ("nvidia-kernel-dkms nvidia-smi libcuda1", {"nvswitch": True}, ""),
        (
            "nvidia-kernel-dkms nvidia-driver-cuda nvlink5",
            {"nvlink5": True},
            "nvidia-kernel-dkms nvidia-driver-cuda nvlink5",
        ),
    ],
)
def test_the_packages_of_a_first_driver(names, needs, chosen):
    offers = {name: ["580.126.20-1", "580.105.08-1"] for name in names.split()}
    assert choose_packages("580.105.08", Needs(**needs), offers) == dict.fromkeys(chosen.split(), "580.105.08-1")


@pytest.mark.parametrize(
    ("device", "kind"), [("0x26b9", "any"), ("0x2901", "open"), ("0x1db4", "proprietary"), ("0x4000", "open")]
)
def test_the_module_that_a_gpu_needs(device, kind):
    assert module_type_for(b.host(gpus=[{"address": "a", "device_id": device}])) == kind


def test_the_label_lets_the_real_chart_land(upstream):
    values = yaml.safe_load((upstream / f"device-plugin/v{release.DEFAULT_VERSION}/values.yaml").read_text())
    chart = Wanted(b.daemonset(affinity=values["affinity"]), "", True, {})
    node = b.node(labels={label.GPU_PRESENT: None, label.PCI: None})
    assert (chart.lands_on(node), chart.lands_on(node, labelled=True)) == (False, True)


taints = st.fixed_dictionaries(
    {
        "key": st.sampled_from(["a", "b", b.GPU, "node.kubernetes.io/unschedulable"]),
        "value": st.sampled_from(["", "x"]),
        "effect": st.sampled_from(["NoSchedule", "NoExecute", "PreferNoSchedule"]),
    }
)


@given(st.lists(st.lists(taints, max_size=4, unique_by=lambda t: (t["key"], t["effect"])), max_size=3))
def test_every_taint_gets_tolerated_once(per_node):
    nodes = [b.node(taints=tuple(each)) for each in per_node]
    tolerations = release.with_tolerations([b.TOLERATE_GPU], nodes)
    assert not any(blocking_taints(node.taints, tolerations) for node in nodes)
    assert release.with_tolerations(tolerations, nodes) == tolerations
    assert len({str(toleration) for toleration in tolerations}) == len(tolerations)


def test_a_daemonset_that_exists_keeps_its_version_and_its_nodes():
    current = b.daemonset(image="mirror.test:5000/nvidia/k8s-device-plugin:v0.19.3")
    assert not release.plan_manifest(PluginSettings(), current, [b.node()]).changed
    wanted = release.plan_manifest(PluginSettings(version="v0.20.0"), current, [b.node(taints=(TAINT,))])
    assert wanted.daemonset.images == ["mirror.test:5000/nvidia/k8s-device-plugin:v0.20.0"]
    assert [toleration["key"] for toleration in wanted.daemonset.pod_spec["tolerations"]] == [b.GPU, "team"]
    assert "nodeSelector" not in wanted.daemonset.pod_spec


@pytest.mark.parametrize("repository", ["nvcr.io/nvidia/k8s-device-plugin", "mirror.test:5000/k8s-device-plugin"])
@pytest.mark.parametrize("digest", ["", "@sha256:abc"])
def test_an_image_without_a_tag(repository, digest):
    current = b.daemonset(image=repository + digest)
    wanted = release.plan_manifest(PluginSettings(version="0.17.1"), current, [b.node()])
    assert wanted.daemonset.images == [f"{repository}:v0.17.1"]
    with pytest.raises(ClusterError, match="has no tag"):
        release.plan_manifest(PluginSettings(image_repository="mirror.test/plugin"), current, [b.node()])


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("", "1.17.10-1"),
        ("1.17.8", "1.17.8-1"),
        ("1.17", None),
        ("1.18.0~rc.1-1", "1.18.0~rc.1-1"),
        ("1.6.0", "1.6.0-1"),
    ],
)
def test_the_toolkit_version(wanted, chosen):
    assert choose_version(["1.6.0-1", "1.17.8-1", "1.17.10-1", "1.18.0~rc.1-1"], wanted, "1.7.0") == chosen

"""What is tried on a serving node, and what ends a wait early. The API server is real, the kubelet scripted."""

import itertools
import time
from dataclasses import replace

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.node_update import read_node, update_node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.settings import Settings
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.tools import Tools
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError, DeadlineError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate.cluster_steps import (
    ClusterSteps,
    InheritedValues,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator import proof
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.images import Driver
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.probes import Probe, pull_images
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.trial import FirstPull, Trial, try_images, try_node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import load_cluster_record
from support.builders import GPU, NODE
from support.scripted_kubelet import (
    DAEMONSETS,
    FAILS,
    NAMESPACE,
    NOT_FOUND,
    PASSES,
    PODS,
    UNREACHABLE,
    ScriptedKubelet,
    ends,
    lacks,
    status_of,
)
from support.simulated_cluster import stand_in_charts

LABELS = {label.OS_ID: "ubuntu", label.OS_VERSION: "24.04"}
SPEC = {"repository": "r", "image": "driver", "version": "580.126.20"}
IMAGE = "r/driver:580.126.20-ubuntu24.04"
LAYERS = ("toolkit", "plugin", "validator")
TRIAL = Trial(NODE, LABELS, LAYERS, driver=Driver("", SPEC), kernel="6.8.0-50-generic")
PROBE = Probe("test", NAMESPACE, timeout=20, cuda_image="public")
STACK = proof.Stack(LAYERS, by_operator=True)
PULL = "/nothing-to-run"


@pytest.fixture
def kubelet(api_server):
    with ScriptedKubelet(api_server.api()) as made:
        made.add_node(LABELS)
        yield made


@pytest.fixture
def serving(kubelet):
    """With the operator's DaemonSets but for the driver's, and a plugin that serves."""
    for component in LAYERS:
        kubelet.add_daemonset(component, component)
    kubelet.add_operand("plugin")
    return kubelet


def attempt(kubelet, trial=TRIAL, **changes):
    try_node(kubelet.api, trial, proof.Timeouts(resource_timeout=0), replace(PROBE, **changes))


def failing(program, state=FAILS):
    return lambda container: state if container["command"][0] == program else PASSES


def headers_pod(kubelet):
    (spec,) = (spec for spec in kubelet.seen.values() if spec["containers"][0]["name"] == "headers")
    return spec


def test_a_node_pulls_the_daemonsets_images_and_tries_headers_and_gpus(serving):
    sidecar = {"initContainers": [{"name": "k8s-driver-manager", "image": "manager"}]}
    serving.add_daemonset("driver", IMAGE, imagePullSecrets=[{"name": "ngc"}], **sidecar)
    attempt(serving)
    assert set(serving.ran(PULL)) == {IMAGE, "manager", "test", *LAYERS}
    assert (serving.ran("sh"), serving.ran("nvidia-smi"), serving.ran("vectorAdd")) == (
        [IMAGE],
        ["test"],
        ["validator"],
    )
    assert headers_pod(serving)["containers"][0]["command"][-1] == TRIAL.kernel
    assert headers_pod(serving)["imagePullSecrets"] == [{"name": "ngc"}]
    assert [pod["metadata"]["name"] for pod in serving.api.items(PODS)] == ["plugin"]


@pytest.mark.parametrize(
    ("image", "spec", "cause"),
    [
        (None, SPEC, "no driver DaemonSet"),
        ("r/driver:580.126.20-", SPEC, "has the image r/driver:580.126.20-, and the node needs"),
        ("r/driver:580.126.20-ubuntu22.04", SPEC, "for ubuntu 24.04"),
        ("r/driver:570.172.08-ubuntu24.04", SPEC, "needs 580.126.20"),
        (IMAGE, {**SPEC, "env": [{"name": "HTTPS_PROXY", "value": "proxy:3128"}]}, "lacks the settings' HTTPS_PROXY"),
    ],
)
def test_a_driver_daemonset_that_is_missing_or_not_for_this_node_is_refused(serving, image, spec, cause):
    if image:
        serving.add_daemonset("driver", image)
    with pytest.raises(DeadlineError, match=cause):
        attempt(serving, replace(TRIAL, driver=Driver("", spec)))


def test_a_missing_operand_is_refused_also_where_the_host_keeps_its_driver(serving):
    serving.api.delete(f"{DAEMONSETS}/toolkit")
    with pytest.raises(DeadlineError, match="no toolkit DaemonSet"):
        attempt(serving, replace(TRIAL, driver=None))


def test_an_image_that_changes_during_the_pull_is_pulled_too(serving):
    def answer(_container):
        template = {"spec": {"containers": [{"name": "nvidia-device-plugin", "image": "newer"}]}}
        serving.api.patch(f"{DAEMONSETS}/plugin", {"spec": {"template": template}})
        return PASSES

    serving.answer = answer
    attempt(serving, replace(TRIAL, driver=None))
    assert serving.ran(PULL)[-1] == "newer"


def test_the_headers_pod_has_the_drivers_sources_and_none_of_its_power(serving):
    mounts = {"repo": "/etc/apt/sources.list.d/a.list", "run": "/run/nvidia", "rhsm": "/run/secrets/rhsm"}
    container = {
        "env": [{"name": "https_proxy", "value": "http://proxy:3128"}],
        "envFrom": [{"secretRef": {"name": "tokens"}}],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
        "securityContext": {"privileged": True},
    }
    volumes = [{"name": name, "hostPath": {"path": f"/{name}"}} for name in ("run", "rhsm")]
    volumes.append({"name": "repo", "configMap": {"name": "sources"}})
    serving.add_daemonset("driver", IMAGE, container=container, volumes=volumes, hostPID=True, hostNetwork=True)
    for resource, name in (("configmaps", "sources"), ("secrets", "tokens")):
        serving.api.create(paths.of(resource, NAMESPACE), {"metadata": {"name": name}})
    attempt(serving)
    pod = headers_pod(serving)
    (found,) = pod["containers"]
    assert (found["env"][0], found["envFrom"]) == (container["env"][0], container["envFrom"])
    assert (
        {volume["name"] for volume in pod["volumes"]} == {m["name"] for m in found["volumeMounts"]} == {"repo", "rhsm"}
    )
    assert (found.get("securityContext"), pod.get("hostPID"), pod["hostNetwork"]) == (None, None, True)


def test_a_groups_first_node_is_tried_with_the_groups_own_settings(serving):
    serving.add_daemonset("driver", "r/driver:570.172.08-ubuntu24.04", group="other")
    spec = {**SPEC, "repoConfig": {"name": "mirror"}, "secretEnv": "tokens"}
    trial = replace(TRIAL, driver=Driver("new", spec))
    with pytest.raises(ClusterError, match="ConfigMap default/mirror, which doesn't exist"):
        attempt(serving, trial)
    serving.api.create(paths.of("configmaps", NAMESPACE), {"metadata": {"name": "mirror"}, "data": {"a.list": ""}})
    attempt(serving, trial)
    (found,) = headers_pod(serving)["containers"]
    assert (found["image"], found["envFrom"]) == (IMAGE, [{"secretRef": {"name": "tokens"}}])
    assert [mount["mountPath"] for mount in found["volumeMounts"]] == ["/etc/apt/sources.list.d/a.list"]


@pytest.mark.parametrize(("kernel", "tagged"), [("6.12.9+bpo-amd64", "6.12.9_bpo-amd64"), ("", "6.8.0-40-generic")])
def test_a_precompiled_driver_is_pulled_for_the_kernel_that_boots_and_needs_no_headers(serving, kernel, tagged):
    serving.add_daemonset(
        "driver", "r/driver:580-6.8.0-1-generic-ubuntu24.04", selector={label.KERNEL: "6.8.0-1-generic"}
    )
    attempt(
        serving, replace(TRIAL, driver=Driver("", {**SPEC, "version": "580", "usePrecompiled": True}), kernel=kernel)
    )
    assert [image for image in serving.ran(PULL) if "driver" in image] == [f"r/driver:580-{tagged}-ubuntu24.04"]
    assert serving.ran("sh") == []


@pytest.mark.parametrize(
    ("program", "waiver"),
    [("sh", "kernel-headers-unavailable"), ("nvidia-smi", "proof-fails-already"), ("vectorAdd", "cuda-proof-failed")],
)
def test_a_failed_test_refuses_the_node_and_names_a_waiver_that_works(serving, program, waiver):
    serving.add_daemonset("driver", IMAGE)
    serving.answer = failing(program)
    with pytest.raises(ClusterError, match=f"add {waiver} to gpu_waive"):
        attempt(serving)
    attempt(serving, waive=(waiver,))


@pytest.mark.parametrize(
    ("resource", "reference"),
    [
        ("configmaps", {"volumes": [{"name": "v", "configMap": {"name": "mine"}}]}),
        ("secrets", {"volumes": [{"name": "v", "secret": {"secretName": "mine"}}]}),
        ("secrets", {"container": {"envFrom": [{"secretRef": {"name": "mine"}}]}}),
    ],
)
def test_what_an_operand_mounts_must_exist(serving, resource, reference):
    serving.add_daemonset("driver", IMAGE, **reference)
    serving.add_daemonset(
        "plugin", "plugin", "-b", volumes=[{"name": "v", "configMap": {"name": "x", "optional": True}}]
    )
    with pytest.raises(ClusterError, match=f"driver needs {resource}/mine, which doesn't exist.\nCreate it"):
        attempt(serving)
    serving.api.create(paths.of(resource, NAMESPACE), {"metadata": {"name": "mine"}})
    attempt(serving)
    serving.api.delete(paths.of(resource, NAMESPACE, "mine"))


def test_a_daemonsets_pod_that_holds_a_gpu_open_refuses_a_restart_of_the_driver(serving):
    serving.add_daemonset("driver", IMAGE)
    serving.add_operand("agent", nodeSelector={})
    serving.answer = lambda c: ends("default/agent holds a GPU open") if c["name"] == "holders" else PASSES
    attempt(serving)  # no driver to unload yet
    serving.add_operand("driver")
    with pytest.raises(ClusterError, match="default/agent holds a GPU open\\nKeep them off"):
        attempt(serving)
    attempt(serving, waive=("gpu-pod-not-drainable",))
    attempt(serving, replace(TRIAL, driver=None))


def test_a_driver_image_without_a_shell_passes(serving):
    serving.add_daemonset("driver", IMAGE)
    serving.answer = failing("sh", lacks("sh"))
    attempt(serving)
    assert serving.ran("sh") == [IMAGE]


@pytest.mark.parametrize("state", ["stated as broken", "full"])
def test_a_node_that_is_known_to_be_broken_or_has_no_gpu_free_needs_no_proof(serving, state):
    if state == "full":
        work = {"name": "work", "image": "work", "resources": {"limits": {GPU: 1}}}
        serving.api.create(PODS, {"metadata": {"name": "work"}, "spec": {"nodeName": NODE, "containers": [work]}})
    attempt(serving, replace(TRIAL, driver=None, known_broken=state != "full"))
    assert serving.ran("nvidia-smi") == []


@pytest.mark.parametrize(
    ("public", "own", "remark"),
    [
        (PASSES, None, ""),
        (UNREACHABLE, PASSES, ""),
        (UNREACHABLE, lacks("vectorAdd"), "the test image has no vectorAdd"),
        (ends("system has unsupported display driver / cuda driver combination"), None, "unsupported display driver"),
        (ends("CUDA driver version is insufficient for CUDA runtime version"), None, "version is insufficient"),
    ],
)
def test_without_an_operator_cuda_is_tried_where_an_image_has_it(kubelet, public, own, remark):
    kubelet.answer = lambda c: {"public": public, "test": own}[c["image"]] if c["command"] == ["vectorAdd"] else PASSES
    said = proof.run_workload(kubelet.api, NODE, GPU, PROBE, None)
    assert remark in said if remark else said == ""
    assert kubelet.ran("vectorAdd") == (["public", "test"] if own else ["public"])


def test_a_cuda_image_that_never_arrives_is_no_fault_of_the_node(kubelet):
    kubelet.answer = lambda c: {"waiting": {"reason": "ContainerCreating"}} if c["image"] == "public" else PASSES
    assert proof.run_workload(kubelet.api, NODE, GPU, replace(PROBE, timeout=2), None) == ""
    assert kubelet.ran("vectorAdd") == ["public", "test"]


def test_a_dead_fabric_fails_the_proof_that_nvidia_smi_passes(serving):
    serving.answer = failing("vectorAdd", ends("error code system not yet initialized"))
    with pytest.raises(ClusterError, match="system not yet initialized"):
        proof.run_workload(serving.api, NODE, GPU, Probe("test", NAMESPACE), None)


def test_a_pull_that_failed_once_may_take_its_time(kubelet, monkeypatch):
    clock, answers = time.monotonic, itertools.count()
    start = clock()
    monkeypatch.setattr(time, "monotonic", lambda: start + (clock() - start) * 100)

    def answer(_container):
        waiting = {**UNREACHABLE["waiting"], "message": f"unexpected EOF, {next(answers)}"}
        return {"waiting": waiting} if time.monotonic() - start < 100 else PASSES

    kubelet.answer = answer
    pull_images(kubelet.api, NODE, ["large"], Probe("test", NAMESPACE))
    assert time.monotonic() - start >= 100


@pytest.mark.parametrize("namespace", ["not-there", "guarded"])
def test_a_migration_changes_nothing_before_its_driver_image_is_pulled(kubelet, tmp_path, namespace):
    api = kubelet.api
    if namespace == "guarded":
        guard = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.create(paths.NAMESPACES, {"metadata": {"name": namespace, "labels": guard}})
    chart = str(stand_in_charts(tmp_path / "charts")["v26.3.3"])
    settings = OperatorSettings(chart=chart, namespace=namespace, driver_version="580.999.99")
    steps = ClusterSteps(
        Tools(api, Settings({"helm_binary": str(lab.binary("helm"))}, operator=settings), tmp_path, print), ""
    )
    kubelet.answer = lambda _container: NOT_FOUND
    with pytest.raises(ClusterError, match=r"(?s)can't pull the image wrong.*Nothing was changed"):
        steps.begin(
            {}, InheritedValues(), lambda ns: try_images(api, [FirstPull(NODE, "wrong")], replace(PROBE, namespace=ns))
        )
    assert (read_node(api, NODE).labels, load_cluster_record(api)) == (LABELS, None)
    assert api.find(f"{paths.NAMESPACES}/not-there") is None


@pytest.fixture
def waiting_plugin(kubelet):
    kubelet.add_operand("toolkit")
    kubelet.add_operand("plugin", ready=False)
    kubelet.add_operand("validator", ready=False, init=["toolkit-validation", "plugin-validation"])
    return kubelet


@pytest.mark.parametrize(
    ("container", "cause"),
    [("toolkit-validation", "The toolkit on gpu-1 doesn't work"), ("plugin-validation", "The plugin pod on gpu-1")],
)
def test_a_crashing_validator_tells_whose_fault_it_is(waiting_plugin, container, cause):
    restarts = itertools.count(1)

    def crash(_waiting_for):
        state = {"waiting": {"reason": "CrashLoopBackOff"}}
        status = status_of({"name": container, "image": "validator"}, state, min(next(restarts), 6))
        waiting_plugin.report("validator", initContainerStatuses=[status])

    with pytest.raises(ClusterError, match=cause):
        proof.wait_for_stack(waiting_plugin.api, NODE, STACK, proof.Timeouts(timeout=1), crash)


def test_a_runtime_handler_that_never_comes_ends_the_wait(waiting_plugin):
    api = waiting_plugin.api
    pod = {key: api.get(f"{PODS}/plugin")["metadata"][key] for key in ("name", "namespace", "uid")}
    event = {"reason": "FailedCreatePodSandBox", "message": 'no runtime for "nvidia" is configured'}
    api.create(paths.of("events", NAMESPACE), {"metadata": {"name": "sandbox"}, "involvedObject": pod, **event})
    with pytest.raises(ClusterError, match=r"(?s)can't set up its plugin pod.*no runtime for"):
        proof.wait_for_stack(api, NODE, STACK, proof.Timeouts(timeout=1, resource_timeout=0))


def test_a_failed_mig_layout_ends_both_waits_and_the_next_run_tries_it_again(waiting_plugin, monkeypatch):
    api, timeouts = waiting_plugin.api, proof.Timeouts(timeout=1, resource_timeout=1)
    monkeypatch.setattr(proof, "MIG_GRACE", 0, raising=False)
    waiting_plugin.add_operand("mig-manager")
    update_node(api, NODE, {label.MIG_STATE: "failed", label.MIG_CONFIG: "all-1g.10gb"})
    with pytest.raises(ClusterError, match="can't give gpu-1 the layout all-1g"):
        proof.wait_for_stack(api, NODE, STACK, timeouts)
    with pytest.raises(ClusterError, match="can't give gpu-1 the layout all-1g"):
        proof.wait_for_resources(api, NODE, timeouts, lambda _node: "it offers none")
    proof.restart_stuck_pods(api, NODE, STACK)
    assert api.get(f"{PODS}/mig-manager")["metadata"].get("deletionTimestamp")


def test_a_mig_manager_at_work_gets_the_long_limit(kubelet):
    kubelet.add_operand("mig-manager")
    update_node(kubelet.api, NODE, {label.MIG_STATE: "pending"})
    with pytest.raises(DeadlineError, match="after 1 s: the MIG manager is still at work"):
        proof.wait_for_resources(kubelet.api, NODE, proof.Timeouts(1, 0), lambda _node: "it offers none")

import pytest
import yaml

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import lookup
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.workloads import DaemonSet
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate.inherited import inherit
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from support import builders as b

SLICED = "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}\n"
SPLIT = [b.gpu(0, mig_mode="enabled", mig_devices=["3g.40gb", "1g.10gb", "1g.10gb"]), b.gpu(1)]
OPTIONS = {"nvidia": ["NVreg_EnableGpuFirmware=0"], "nvidia_drm": ["modeset=1"]}


def plugin(name="nvdp", config=False, args=(), tolerations=(), **variables):
    container = {"name": "nvidia-device-plugin-ctr", "args": list(args)}
    container["env"] = [{"name": key, "value": value} for key, value in variables.items()]
    volumes = [{"name": "configs", "configMap": {"name": "configs"}}] if config else []
    spec = {"containers": [container], "volumes": volumes, "tolerations": list(tolerations)}
    return DaemonSet({"metadata": {"name": name, "namespace": "nvdp"}, "spec": {"template": {"spec": spec}}})


def inheritance(*daemonsets, hosts=None, cluster=None, stored=None, values=None):
    cluster = cluster or b.cluster(b.node(), b.node("gpu-2"), daemonsets=daemonsets)
    settings = OperatorSettings(values=values or {})
    return inherit(cluster, hosts or [b.host()], settings, lambda namespace, name: (stored or {}).get(name))


@pytest.mark.parametrize(
    ("daemonset", "configs", "strategy"),
    [
        (plugin(), {}, "none"),  # the operator's own default would be single
        (plugin(MIG_STRATEGY="mixed"), {}, "mixed"),
        (plugin(args=["--mig-strategy=single"]), {}, "single"),
        (plugin(args=["--pass-device-specs", "--mig-strategy", "mixed"]), {}, "mixed"),
        (plugin(config=True), {"a": "flags: {migStrategy: mixed}"}, "mixed"),
        (plugin(config=True, MIG_STRATEGY="single"), {"a": "flags: {migStrategy: mixed}"}, "single"),
    ],
)
def test_the_mig_strategy_is_the_one_in_force(daemonset, configs, strategy):
    assert inheritance(daemonset, stored={"configs": configs}).inherited.values["mig"] == {"strategy": strategy}


@pytest.mark.parametrize(
    ("variables", "names", "default"),
    [
        ({"DEFAULT_CONFIG": "b"}, ["a", "b", "default"], "b"),
        ({"FALLBACK_STRATEGIES": "named,single"}, ["a", "default"], "default"),
        ({"FALLBACK_STRATEGIES": "named,single"}, ["only"], "only"),
        ({"FALLBACK_STRATEGIES": "empty"}, ["only"], ""),
        ({"FALLBACK_STRATEGIES": "named,single", "CONFIG_FILE": "/config/a"}, ["a", "b"], ""),
        ({"CONFIG_FILE": "/config/b"}, ["a", "b"], "b"),
    ],
)
def test_the_config_that_the_plugin_fell_back_to_is_named(variables, names, default):
    configs = dict.fromkeys(names, SLICED)
    config = inheritance(plugin(config=True, **variables), stored={"configs": configs}).inherited.values[
        "devicePlugin"
    ]["config"]
    assert (config["default"], config["data"], config["create"]) == (default, configs, True)


def test_settings_that_break_cdi_stay_behind_and_tolerations_come_along():
    team = {"key": "team", "operator": "Exists"}
    daemonset = plugin(tolerations=[team], DEVICE_LIST_STRATEGY="envvar", DEVICE_ID_STRATEGY="index")

    values = inheritance(daemonset).inherited.values

    assert values["devicePlugin"]["env"] == [{"name": "DEVICE_ID_STRATEGY", "value": "index"}]
    assert values["daemonsets"]["tolerations"] == [b.TOLERATE_GPU, team]
    assert team in values["node-feature-discovery"]["worker"]["tolerations"]


@pytest.mark.parametrize(("root", "inherited"), [("/run/nvidia/mps", None), ("/var/mps", "/var/mps")])
def test_mps_keeps_its_config_and_its_folder(root, inherited):
    configs = {"default": SLICED.replace("timeSlicing", "mps")}
    daemonset = plugin(config=True, DEFAULT_CONFIG="default", MPS_ROOT=root)

    values = inheritance(daemonset, stored={"configs": configs}).inherited.values

    assert lookup(values, "devicePlugin.config.data") == configs
    assert lookup(values, "devicePlugin.mps.root") == inherited


def test_what_cannot_be_carried_is_refused_by_name():
    assert [f.id for f in inheritance(plugin(config=True)).findings] == ["plugin-config-missing"]
    assert [f.id for f in inheritance(plugin(), plugin("other", MIG_STRATEGY="mixed")).findings] == ["plugins-differ"]
    assert inheritance(plugin(), plugin("other")).findings == ()


def test_a_hand_made_mig_layout_gets_a_profile_beside_the_earlier_ones():
    earlier = {"config.yaml": "mig-configs: {all-1g.10gb: [{devices: all}]}"}

    result = inheritance(hosts=[b.host(gpus=SPLIT), b.host("gpu-2")], stored={"default-mig-parted-config": earlier})

    name = lookup(result.inherited.overrides, "migManager.config.name")
    profiles = yaml.safe_load(result.inherited.config_maps[name]["config.yaml"])["mig-configs"]
    assert list(result.mig_profiles) == [b.NODE]
    assert {"all-disabled", "all-1g.10gb"} < set(profiles)
    assert profiles[result.mig_profiles[b.NODE]] == [
        {"devices": [0], "mig-enabled": True, "mig-devices": {"1g.10gb": 2, "3g.40gb": 1}},
        {"devices": [1], "mig-enabled": False},
    ]


def profiles_of(result):
    return yaml.safe_load(result.inherited.config_maps["gpuops-mig-profiles"]["config.yaml"])["mig-configs"]


def test_profiles_that_the_values_hold_come_along():
    config = {"name": "mine", "create": True, "data": {"config.yaml": "mig-configs: {halves: [{devices: all}]}"}}
    assert "halves" in profiles_of(inheritance(hosts=[b.host(gpus=SPLIT)], values={"migManager": {"config": config}}))


def test_a_gpu_that_is_passed_through_has_no_index():
    result = inheritance(hosts=[b.host(gpus=[b.gpu(9, driver="vfio-pci"), *SPLIT])])
    layout = profiles_of(result)[result.mig_profiles[b.NODE]]
    assert [(entry["devices"], entry["mig-enabled"]) for entry in layout] == [([0], True), ([1], False)]


@pytest.mark.parametrize(("chosen", "strategy", "ids"), [(None, "single", "index"), ("other", "mixed", None)])
def test_flags_come_from_the_config_that_the_split_node_uses(chosen, strategy, ids):
    configs = {
        "usual": "flags: {migStrategy: single, plugin: {deviceIDStrategy: index}}",
        "other": "flags: {migStrategy: mixed}",
    }
    nodes = b.node(labels={label.PLUGIN_CONFIG: chosen}), b.node("gpu-2", {label.PLUGIN_CONFIG: "other"})
    cluster = b.cluster(*nodes, daemonsets=(plugin(config=True, DEFAULT_CONFIG="usual"),))

    values = inheritance(hosts=[b.host(gpus=SPLIT)], cluster=cluster, stored={"configs": configs}).inherited.values

    assert values["mig"]["strategy"] == strategy
    assert lookup(values, "devicePlugin.env", [{}])[0].get("value") == ids


def test_a_profile_that_the_mig_manager_applied_is_kept():
    node = b.node(labels={label.MIG_CONFIG: "all-balanced", label.MIG_STATE: "success"})
    result = inheritance(hosts=[b.host(gpus=SPLIT)], cluster=b.cluster(node))
    assert (result.mig_profiles, result.inherited.config_maps) == ({b.NODE: "all-balanced"}, {})


def test_module_options_go_to_the_operator_if_the_hosts_agree():
    same = inheritance(hosts=[b.host(module_options=OPTIONS), b.host("gpu-2", module_options=OPTIONS)])
    name = lookup(same.inherited.overrides, "driver.kernelModuleConfig.name")
    assert (same.inherited.config_maps[name], same.findings) == ({"nvidia.conf": "NVreg_EnableGpuFirmware=0\n"}, ())

    differing = inheritance(hosts=[b.host(module_options=OPTIONS), b.host("gpu-2")])
    assert [(f.id, f.node) for f in differing.findings] == [("module-options-differ", "gpu-2")]


def test_the_users_own_module_options_must_cover_the_hosts():
    def findings(text):
        values = {"driver": {"kernelModuleConfig": {"name": "mine"}}}
        return inheritance(
            hosts=[b.host(module_options=OPTIONS)], values=values, stored={"mine": {"nvidia.conf": text}}
        ).findings

    assert findings("NVreg_EnableGpuFirmware=0\nNVreg_Other=1\n") == ()
    assert [finding.id for finding in findings("NVreg_Other=1\n")] == ["module-options-differ"]


@pytest.mark.parametrize(("args", "gfd"), [([], None), (["-enable-nodefeature-api=false"], "false")])
def test_an_nfd_that_is_there_is_used(args, gfd):
    nfd = b.nfd_daemonset()
    nfd.pod_spec["containers"][0]["args"] = args
    values = inheritance(nfd).inherited.values
    assert values["nfd"] == {"enabled": False}
    assert lookup(values, "gfd.env", [{}])[0].get("value") == gfd
    assert "nfd" not in inheritance(plugin()).inherited.values


def test_the_nfd_of_an_install_that_was_killed_stays_in_the_release():
    owner = {f"meta.helm.sh/release-{part}": "gpu-operator" for part in ("name", "namespace")}
    assert "nfd" not in inheritance(b.nfd_daemonset(metadata={"annotations": owner})).inherited.values


def test_the_toolkit_is_told_the_platforms_socket():
    socket = {"CONTAINERD_SOCKET": "/run/k3s/containerd/containerd.sock"}
    values = inheritance(hosts=[b.host(runtime__toolkit_env=socket)]).inherited.values
    assert values["toolkit"]["env"][0] == {"name": "CONTAINERD_SOCKET", "value": socket["CONTAINERD_SOCKET"]}


def test_operands_are_held_only_while_the_toolkit_is_being_enabled():
    def strategy(**spec):
        return lookup(
            inheritance(cluster=b.operator_cluster(policy=b.policy(**spec))).inherited.overrides, "daemonsets"
        )

    assert strategy(toolkit__enabled=False) == {"updateStrategy": "OnDelete"}
    assert strategy() is None


def test_slices_that_the_host_cannot_show_are_not_given_up_in_silence():
    cluster = b.cluster(b.node(offers={"nvidia.com/mig-1g.10gb": 7}))
    assert [finding.id for finding in inheritance(cluster=cluster).findings] == ["mig-layout-unknown"]
    assert inheritance(cluster=cluster, hosts=[b.host(gpus=SPLIT)]).findings == ()

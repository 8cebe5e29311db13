"""A cause is named only where something shows it, and the settings that decide the outcome are read."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.facts import gather
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.evidence import excerpt
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import read_dra_devices
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ApiError
from support import builders as b
from support import diagnosis_cases as c
from support.diagnosis_cases import look
from support.host_tree import HostTree

CRI = 'plugins."io.containerd.grpc.v1.cri".containerd'
NVML = "Failed to initialize NVML: Unknown Error"


def verdicts(findings):
    return [(finding.id, finding.severity) for finding in findings]


def with_plugin(node=None, **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    plugin = b.daemonset(containers=[{"name": "nvidia-device-plugin-ctr", "env": env}])
    return b.cluster(node or b.node(), daemonsets=(plugin,), plugin_configs={plugin.title: {}})


QUIET = st.lists(st.sampled_from(["CC [M] nv.o -Werror", '"failOnInitError": true', "W0101 1 could not", "Starting"]))


@given(QUIET, st.lists(st.sampled_from(["make: *** Error 2", "Unloading..."])), st.integers(1, 15))
def test_the_first_error_is_quoted_and_else_the_end(before, after, size):
    quoted = excerpt([*before, "cc: error: no such option", *after], size)
    assert "cc: error: no such option" in quoted and len(quoted) <= size
    assert excerpt(before, size) == before[-size:]


def test_a_failed_build_shows_its_first_error():
    (finding,) = c.failing("driver", log="cc: error: no such option\n" + "make: *** Error 2\n" * 50)
    assert "Log: cc: error: no such option" in finding.evidence


@pytest.mark.parametrize(
    ("facts", "containers", "blames_systemd"),
    [
        ({"systemd_reload_time": b.NOW - 60}, [b.container()], True),
        ({"systemd_reload_time": b.NOW - 60}, [c.CRASH], False),
        ({}, [b.container()], False),
    ],
)
def test_a_reload_is_blamed_only_for_a_container_that_ran_through_it(facts, containers, blames_systemd):
    cluster = b.cluster(pods=[b.workload("train", containers=containers)])
    (finding,) = look(b.host(**facts), cluster=cluster, logs={"train": NVML})
    assert (finding.id, "systemd" in finding.summary) == ("container-lost-gpus", blames_systemd)


def test_a_plugin_is_said_to_miss_the_driver_only_if_its_log_does():
    summaries = [c.plugin_says(*log)[0].summary for log in (["Starting"], ["No devices found"])]
    assert ["driver" in summary for summary in summaries] == [False, True]
    assert "driver" not in c.plugin_says("panic: nil map", containers=[c.CRASH])[0].summary


def test_secure_boot_is_evidence_and_no_verdict_until_the_kernel_rejects_the_module():
    dkms = [{"module": "nvidia", "version": b.DRIVER, "kernel": b.KERNEL, "state": "installed"}]
    (finding,) = c.on_host(**c.UNLOADED, secure_boot=True, dkms=dkms)
    assert (finding.id, "Secure Boot is on" in "".join(finding.evidence)) == ("driver-not-loaded", True)


def test_cudas_error_802_alone_does_not_blame_fabric_manager():
    log = "Failed to allocate device vector A (error code system not yet initialized)!"
    (finding,) = c.failing("validator", log=log, node=b.operator_node())
    assert (finding.id, finding.symptoms) == ("fabric-not-ready", ("validation-failing",))
    assert "Fabric Manager" not in finding.summary


def test_the_inotify_limits_are_quoted():
    plugin = b.plugin_pod(containers=[c.CRASH])
    cluster, logs = b.cluster(c.EMPTY, plugin_pods=[plugin]), {plugin.name: "FS watcher: too many open files"}
    (finding,) = look(b.host(inotify={"max_user_instances": 128}), cluster=cluster, logs=logs)
    assert "fs.inotify.max_user_instances is 128" in finding.evidence


@pytest.mark.parametrize(
    ("host", "fires"),
    [
        (b.host(**c.blocked("install nvidia /bin/false")), True),
        (b.host(**c.blocked("alias nvidia_uvm off")), True),
        (b.host(**c.blocked("blacklist nvidia_uvm")), False),
        (b.operator_host(**c.blocked("alias nvidia off")), False),
        (b.host(**c.UNLOADED, **c.blocked("options vfio-pci ids=10de:2330"), gpus=[b.gpu(driver="vfio-pci")]), True),
        (b.host(**c.blocked("options vfio-pci ids=10de:2330"), **c.first_gpu(driver="vfio-pci")), False),
    ],
)
def test_which_entries_block_the_driver(host, fires):
    assert verdicts(look(host)) == [("driver-module-blocked", "error")] * fires


@pytest.fixture
def read(tmp_path):
    """The runtime's facts, from real files."""

    def runtime(toolkit="", options="SystemdCgroup = true"):
        tree = HostTree(tmp_path).healthy()
        tree.program("nvidia-container-runtime", "")
        tree.write("/sbin/ldconfig")
        tree.write("/etc/nvidia-container-runtime/config.toml", toolkit)
        tree.write("/var/lib/kubelet/config.yaml", "cgroupDriver: systemd\n")
        tree.write(
            "/etc/containerd/config.toml",
            f'version = 2\n[{CRI}]\ndefault_runtime_name = "nvidia"\n[{CRI}.runtimes.nvidia]\n'
            f'runtime_type = "io.containerd.runc.v2"\n[{CRI}.runtimes.nvidia.options]\n'
            f'BinaryName = "/usr/bin/nvidia-container-runtime"\n{options}\n',
        )
        return gather(tree.system)["runtime"]

    return runtime


CLI = "[nvidia-container-cli]\n"


@pytest.mark.parametrize(
    ("config", "plugin", "says"),
    [
        (CLI + 'ldconfig = "@/sbin/ldconfig.real"\nroot = "/"\n#no-cgroups = true', {}, None),
        (CLI + "no-cgroups = true", {}, "no-cgroups"),
        (CLI + "no-cgroups = true", {"PASS_DEVICE_SPECS": "true"}, None),
        (CLI + 'root = "/run/nvidia/driver"', {}, "/run/nvidia/driver"),
        (CLI + 'ldconfig = "@/opt/ldconfig"', {}, "/opt/ldconfig"),
        (CLI + 'ldconfig = "/sbin/ldconfig"', {}, "lacks the @"),
        (CLI + 'ldconfig = "/sbin/ldconfig"\n[features]\nallow-ldconfig-from-container = true', {}, None),
        ('[nvidia-container-runtime]\nmode = "cdi"', {}, "no CDI spec"),
        ("accept-nvidia-visible-devices-envvar-when-unprivileged = false", {}, "envvar"),
        ("", {"DEVICE_LIST_STRATEGY": "volume-mounts"}, "volume-mounts"),
        ("accept-nvidia-visible-devices-as-volume-mounts = true", {"DEVICE_LIST_STRATEGY": "volume-mounts"}, None),
        ("[broken", {}, "parsed"),
    ],
)
def test_the_toolkits_config(read, config, plugin, says):
    found = look(b.host(runtime=read(config)), cluster=with_plugin(**plugin))
    assert [(f.id, says in f.summary) for f in found] == [("toolkit-config-wrong", True)] * bool(says)


def test_a_handler_without_systemd_cgroup_differs_from_the_kubelet(read):
    (finding,) = look(b.host(runtime=read(options="")))
    assert finding.evidence[:2] == ("The kubelet uses systemd", "The handler nvidia uses cgroupfs")


def test_a_handler_that_differs_is_an_error_once_a_pod_uses_it():
    host = b.host(**c.RUNC, **c.cgroups(None, runc="systemd", nvidia="cgroupfs"))
    assert ("cgroup-drivers-differ", "warning") in verdicts(look(host))
    by_class = b.cluster(plugin_pods=[b.plugin_pod(runtime_class="nvidia")])
    assert verdicts(look(host, cluster=by_class)) == [("cgroup-drivers-differ", "error")]


@pytest.mark.parametrize(
    ("facts", "strategy", "offers", "severity"),
    [
        (c.split(["1g.10gb"], ["1g.10gb"]), "single", {b.GPU: 2}, None),
        (c.split(["1g.10gb"], ["1g.10gb"]), "none", {b.GPU: 2}, "error"),
        (c.split(["1g.10gb", "2g.20gb"]), "single", {}, "error"),
        (c.split(["1g.10gb"], None), "single", {}, "error"),
        (c.split([], None), "mixed", {b.GPU: 1}, "warning"),
        (c.first_gpu(mig_pending="enabled"), "none", {b.GPU: 4}, "warning"),
    ],
)
def test_mig_against_the_plugins_strategy(facts, strategy, offers, severity):
    found = look(b.host(**facts), cluster=with_plugin(b.node(offers=offers), MIG_STRATEGY=strategy))
    assert verdicts(found) == [("mig-misconfigured", severity)] * bool(severity)


def test_a_node_that_serves_by_dra_needs_neither_plugin_nor_toolkit():
    cluster = b.cluster(c.EMPTY, plugin_pods=[], daemonsets=(), dra_devices={b.NODE: 4})
    assert look(b.host(**c.RUNC, toolkit_version=None, runtime__handlers=[]), cluster=cluster) == []
    assert verdicts(look(cluster=replace(cluster, dra_devices={"gpu-2": 4}))) == [("plugin-missing", "error")]


class Slices:
    """An API server with one version of the API."""

    def __init__(self, version, status=200):
        self.version, self.status = version, status

    def pages(self, path, **_query):
        if f"/{self.version}/" not in path or self.status != 200:
            raise ApiError(404 if self.status == 200 else self.status, path)
        drivers = ("gpu.nvidia.com", "gpu.nvidia.com", "compute-domain.nvidia.com")
        yield {"items": [{"spec": {"driver": name, "nodeName": b.NODE, "devices": [{}]}} for name in drivers]}


@pytest.mark.parametrize(("version", "found"), [("v1", {b.NODE: 2}), ("v1beta1", {b.NODE: 2}), ("none", {})])
def test_slices_are_read_in_the_version_that_the_cluster_has(version, found):
    assert read_dra_devices(Slices(version), ()) == found


def test_the_right_to_list_slices_is_needed_only_beside_nvidias_dra_driver():
    assert read_dra_devices(Slices("v1", 403), [b.daemonset()]) == {}
    with pytest.raises(ApiError):
        read_dra_devices(Slices("v1", 403), [b.daemonset(image="nvcr.io/nvidia/k8s-dra-driver-gpu:v25.8.0")])


def test_the_command_line_under_which_the_module_has_loaded_does_not_block_it():
    block = {"module": "nvidia", "stops": "kernel", "source": "/proc/cmdline", "line": "nomodule"}
    assert look(b.host(module_blocks=[block])) == []
    assert [found.id for found in look(b.host(module_blocks=[{**block, "source": "a.conf"}]))] == [
        "driver-module-blocked"
    ]


def test_a_plugins_config_file_may_pass_the_devices_that_no_cgroups_withholds(read):
    host, cluster = b.host(runtime=read(CLI + "no-cgroups = true")), with_plugin()
    configs = {cluster.daemonsets[0].title: {"default": "flags: {plugin: {passDeviceSpecs: true}}"}}
    assert look(host, cluster=replace(cluster, plugin_configs=configs)) == []

"""Healthy hosts, Nodes, pods and clusters. Each builder takes keyword arguments for what a test changes.

host("gpu-1", versions__library="570.1.2", mismatch=True)   # __ reaches into the facts
cluster(node("gpu-1", cordoned=True), pods=[workload("train", gpus=2)])
"""

import copy

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.plan import (
    MIGRATE,
    Choices,
    MigrationPlan,
    NodePlan,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import Cluster
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.hosts import Host
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.node import Node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.workloads import Container, DaemonSet, Pod
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label

NODE = "gpu-1"
DRIVER = "570.172.08"
KERNEL = "6.8.0-40-generic"
GPU = "nvidia.com/gpu"
GPUS = 4
BOOTED = 1_750_000_000  # 2025-06-15T15:06:40Z
LONG_AGO = "2025-06-15T16:00:00Z"
JUST_NOW = "2025-06-16T18:53:00Z"
NOW = BOOTED + 100_000  # 2025-06-16T18:53:20Z
TOLERATE_GPU = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}

CONTAINERS = {
    "driver": "nvidia-driver-ctr",
    "toolkit": "nvidia-container-toolkit-ctr",
    "plugin": "nvidia-device-plugin",
    "validator": "nvidia-operator-validator",
}
DEPLOY_LABELS = {
    "driver": label.DEPLOY_DRIVER,
    "toolkit": label.DEPLOY_TOOLKIT,
    "plugin": label.DEPLOY + "device-plugin",
    "validator": label.DEPLOY + "operator-validator",
}


def changed(data, **changes):
    """A deep copy. In a name, __ separates the keys of nested dictionaries."""
    data = copy.deepcopy(data)
    for path, value in changes.items():
        *parents, last = path.split("__")
        target = data
        for key in parents:
            target = target.setdefault(key, {})
        target[last] = copy.deepcopy(value)
    return data


def gpu(index=0, **changes):
    healthy = {"device_id": "0x2330", "driver": "nvidia", "name": "NVIDIA H100", "mig_mode": "disabled"}
    healthy |= {"mig_pending": None, "serial": f"16500{index}", "part_number": "692-1", "vbios": "96.00.01"}
    healthy |= {"responds": True, "health": {}}
    return {"address": f"0000:{index + 1:02x}:00.0", "uuid": f"GPU-{index}", "mig_devices": [], **healthy, **changes}


def handler(owner="host", **changes):
    folder = "/usr/bin" if owner == "host" else "/usr/local/nvidia/toolkit"
    found = {"binary": f"{folder}/nvidia-container-runtime", "binary_exists": True, "owner": owner}
    return {"name": "nvidia", "file": "/etc/containerd/config.toml", **found, **changes}


def package(name, kind="driver", version=f"{DRIVER}-0ubuntu1", **changes):
    state = {"arch": "amd64", "state": "installed", "held": False, "auto": False}
    return {"name": name, "version": version, "kind": kind, **state, **changes}


def facts(name=NODE, **changes):
    """What nvidia_driver_facts gives on Ubuntu with a protected host driver and the toolkit as default runtime."""
    healthy = {
        "install_method": "apt",
        "install_methods": ["apt"],
        "versions": {"loaded": DRIVER, "on_disk": DRIVER, "library": DRIVER, "operator": None, "fabric_manager": None},
        "mismatch": False,
        "module_type": "open",
        "modules_loaded": ["nvidia", "nvidia_uvm"],
        "module_options": {},
        "packages": [package("nvidia-driver-570"), package("nvidia-container-toolkit", "toolkit", "1.17.8-1")],
        "toolkit_version": "1.17.8",
        "dpkg_broken": [],
        "dpkg_interrupted": False,
        "gpus": [gpu(index) for index in range(GPUS)],
        "nvswitch": 0,
        "nvlink5": False,
        "nvlink_disabled": False,
        "smi": {"status": "ok", "rc": 0, "message": "", "addresses": [], "licensed": None},
        "gpu_processes": [],
        "kernel": {
            "running": KERNEL,
            "next": KERNEL,
            "installed": [KERNEL],
            "next_has_module": True,
            "next_module_version": DRIVER,
            "next_headers_installed": True,
            "next_headers_available": True,
        },
        "initramfs": {"older_than_module": False, "has_module": None, "module_version": None},
        "dkms": [],
        "kernel_log": [],
        "fabric_manager": {"installed": False, "state": None, "log": []},
        "runtime": {
            "name": "containerd",
            "distribution": "generic",
            "service": "containerd",
            "config_path": "/etc/containerd/config.toml",
            "config_files": ["/etc/containerd/config.toml"],
            "config_version": 2,
            "default_handler": "nvidia",
            "default_is_nvidia": True,
            "handlers": [handler()],
            "cdi_specs": [],
            "hooks": [],
            "docker": None,
            "managed_by": None,
            "systemd_cgroup": True,
            "toolkit_env": {},
            "problems": [],
        },
        "unattended_upgrades": {
            "enabled": True,
            "blacklist": ["nvidia-"],
            "invalid": [],
            "uncovered": [],
            "upgrades": [],
        },
        "snapshot": None,
        "turn": "",
        "platform": "generic",
        "os": {"id": "ubuntu", "version_id": "24.04"},
        "secure_boot": False,
        "hostname": name,
        "machine_id": f"machine-{name}",
        "boot_id": f"boot-{name}",
        "boot_time": BOOTED,
        "systemd_reload_time": BOOTED,
        "unread": {},
    }
    return changed(healthy, **changes)


def host(name=NODE, **changes):
    """Host's own fields, and anything else as a change to its facts."""
    own = {key: changes.pop(key) for key in ("node", "error", "rehearsal", "expected_resources") if key in changes}
    return Host.parse({"name": name, "node": name, "facts": {} if own.get("error") else facts(name, **changes), **own})


def operator_host(name=NODE, **changes):
    """A migrated host."""
    migrated = {
        "install_method": "operator",
        "install_methods": ["operator"],
        "versions__on_disk": None,
        "versions__operator": DRIVER,
        "packages": [],
        "toolkit_version": None,
        "smi__status": "absent",
        "kernel__next_has_module": False,
        "kernel__next_module_version": None,
        "runtime__default_handler": "runc",
        "runtime__default_is_nvidia": False,
        "runtime__handlers": [handler("operator")],
    }
    return host(name, **{**migrated, **changes})


def clean_host(name=NODE, **changes):
    """A host after the purge and the reboot."""
    clean = {
        "install_method": "none",
        "install_methods": [],
        "versions": dict.fromkeys(("loaded", "on_disk", "library", "operator", "fabric_manager")),
        "modules_loaded": [],
        "module_type": None,
        "gpus": [gpu(index, driver=None, name=None, mig_mode=None) for index in range(GPUS)],
        "runtime__handlers": [],
    }
    return operator_host(name, **{**clean, **changes})


def node(name=NODE, labels=None, offers=None, **changes):
    """`labels` are added, and a label of None is taken away. `offers` sets both capacity and allocatable."""
    usual = {label.PCI: "true", label.GPU_PRESENT: "true", label.OS_ID: "ubuntu", label.OS_VERSION: "24.04"}
    resources = {GPU: GPUS} if offers is None else offers
    fields = {
        "labels": {key: value for key, value in {**usual, **(labels or {})}.items() if value is not None},
        "boot_id": f"boot-{name}",
        "machine_id": f"machine-{name}",
        "runtime": "containerd://1.7.24",
        "capacity": dict(resources),
        "allocatable": dict(resources),
    }
    return Node(name, **{**fields, **changes})


def operator_node(name=NODE, labels=None, **changes):
    return node(name, {**dict.fromkeys(DEPLOY_LABELS.values(), "true"), **(labels or {})}, **changes)


def container(name="main", **changes):
    return Container(name, **{"ready": not changes.get("waiting"), "started": True, **changes})


def pod(name, node=NODE, namespace="default", **changes):
    """A running pod without a controller."""
    containers = changes.pop("containers", (container(),))
    fields = {"uid": f"uid-{name}", "created": LONG_AGO, "ready": all(entry.ready for entry in containers)}
    return Pod(namespace, name, node=node, containers=tuple(containers), **{**fields, **changes})


def workload(name, node=NODE, gpus=1, **changes):
    """A Deployment's pod."""
    owner = {"owner_kind": "ReplicaSet", "owner_name": name, "labels": {"app": name}}
    return pod(name, node, gpus={GPU: gpus} if gpus else {}, **{**owner, **changes})


def plugin_pod(node=NODE, **changes):
    owner = {"owner_kind": "DaemonSet", "owner_name": "nvidia-device-plugin", "component": "plugin"}
    return pod(f"nvidia-device-plugin-{node}", node, "kube-system", **{**owner, **changes})


def operand_pod(component, node=NODE, **changes):
    owner = {"owner_kind": "DaemonSet", "owner_name": f"nvidia-{component}", "component": component, "operand": True}
    usual = {"runtime_class": "nvidia" if component in ("plugin", "validator") else ""}
    usual["priority_class"] = "system-node-critical"
    usual["containers"] = [container(CONTAINERS[component], image=f"nvcr.io/nvidia/driver:{DRIVER}-ubuntu24.04")]
    return pod(f"nvidia-{component}-{node}", node, "gpu-operator", **{**owner, **usual, **changes})


def operand_pods(node=NODE, **replaced):
    """All of a node's operands. Name a component to replace its pod, or to leave it out with None."""
    pods = {component: operand_pod(component, node) for component in CONTAINERS}
    return [entry for entry in {**pods, **replaced}.values() if entry]


def daemonset(name="nvidia-device-plugin", container="nvidia-device-plugin-ctr", image="", metadata=None, **pod_spec):
    spec = {"containers": [{"name": container, "image": image}], "tolerations": [TOLERATE_GPU], **pod_spec}
    metadata = {"name": name, "namespace": "kube-system", **(metadata or {})}
    return DaemonSet({"metadata": metadata, "spec": {"template": {"spec": spec}}})


def nfd_daemonset(**changes):
    return daemonset("nfd-worker", "worker", "registry.k8s.io/nfd/node-feature-discovery:v0.18.3", **changes)


def operand_daemonset(component):
    metadata = {"namespace": "gpu-operator", "ownerReferences": [{"kind": "ClusterPolicy"}]}
    selector = {DEPLOY_LABELS[component]: "true"}
    return daemonset(f"nvidia-{component}", CONTAINERS[component], metadata=metadata, nodeSelector=selector)


def values(**changes):
    """The operator's values over its chart's defaults, as far as our rules read them."""
    defaults = {
        "nfd": {"enabled": True},
        "cdi": {"enabled": True},
        "daemonsets": {"tolerations": [TOLERATE_GPU]},
        "driver": {
            "enabled": True,
            "repository": "nvcr.io/nvidia",
            "image": "driver",
            "version": DRIVER,
            "kernelModuleType": "auto",
            "upgradePolicy": {"autoUpgrade": True, "maxParallelUpgrades": 1, "maxUnavailable": "25%"},
        },
        "toolkit": {"enabled": True, "env": []},
        "node-feature-discovery": {"worker": {"tolerations": [TOLERATE_GPU]}},
    }
    return changed(defaults, **changes)


def policy(**changes):
    """A ClusterPolicy, with changes to its spec."""
    release = {"meta.helm.sh/release-name": "gpu-operator", "meta.helm.sh/release-namespace": "gpu-operator"}
    metadata = {"name": "cluster-policy", "annotations": release, "labels": {"app.kubernetes.io/version": "v26.3.3"}}
    return {"metadata": metadata, "spec": values(**changes), "status": {"state": "ready"}}


def cluster(*nodes, pods=(), plugin_pods=None, **changes):
    """With the standalone plugin: one pod on each node, unless `plugin_pods` gives others."""
    nodes = nodes or (node(),)
    plugins = [plugin_pod(entry.name) for entry in nodes] if plugin_pods is None else plugin_pods
    fields = {"pods": (*plugins, *pods), "daemonsets": (daemonset(),), **changes}
    return Cluster(nodes={entry.name: entry for entry in nodes}, **fields)


def operator_cluster(*nodes, pods=(), operands=None, **changes):
    """With the operator: its pods on each node, unless `operands` gives others."""
    nodes = nodes or (operator_node(),)
    if operands is None:
        operands = [entry for each in nodes for entry in operand_pods(each.name)]
    fields = {"policy": policy(), "daemonsets": tuple(map(operand_daemonset, CONTAINERS)), **changes}
    return cluster(*nodes, pods=pods, plugin_pods=operands, **fields)


def node_plan(of=None, action=MIGRATE, **changes):
    return NodePlan(of or host(), action, **{"resources": {GPU: GPUS}, **changes})


def migration_plan(*steps, choices=None, **changes):
    """Each step is a NodePlan, or a Host to be migrated."""
    steps = tuple(step if isinstance(step, NodePlan) else node_plan(step) for step in steps or (host(),))
    fields = {"chart_version": "v26.3.3", "effective_values": values(), **changes}
    return MigrationPlan(choices or Choices(), steps, **fields)

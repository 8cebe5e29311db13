"""Every operation that takes nodes out, with a simulated cluster on which it has work on each node."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from support.observer import resources_of
from support.simulated_cluster import SimulatedCluster
from support.simulated_host import DRIVER, NEW_KERNEL

OLD, NEW, HOST_NEW = "580.105.08", "580.126.20", "570.195.03"
ROLES = Path(__file__).with_name("roles_alone.yml")
OWN_PLAYBOOK = Path(__file__).parents[2] / "docs/examples/migrate.yml"


@dataclass(frozen=True)
class Operation:
    playbook: str | Path
    report: str  # the name of its final report
    variables: dict
    is_done: Callable  # of the cluster and a node's name
    hosts: str | None = None
    before: tuple | None = None  # the playbook and the variables that make its starting point
    host_step: str = ""  # the module that does its work on a drained host
    plan: str = ""  # the name of its plan's report, if that is another
    reboots: bool = field(default=False, kw_only=True)
    goes_back: bool = field(default=False, kw_only=True)  # with gpu_on_failure=rollback
    drains: bool = field(default=True, kw_only=True)
    coming: tuple = field(default=(), kw_only=True)  # the resources that it gives the nodes, if they are new
    release: str = field(default="v26.3.3", kw_only=True)
    edits_objects: bool = field(default=True, kw_only=True)  # that a GitOps controller could own

    @contextlib.contextmanager
    def cluster(self, folder, nodes):
        with SimulatedCluster(folder, nodes, self.release, self.hosts) as cluster:
            if self.before:
                cluster.play(self.before[0], **self.before[1])
            yield cluster


def _runs(version):
    return lambda cluster, name: cluster.versions()[cluster.names.index(name)] == version


def _host_runs(version):
    return lambda cluster, name: cluster.host(name).state.loaded == version and name in cluster.serving()


def _is_patched(cluster, name):
    state = cluster.host(name).state
    return (state.kernel, state.default_kernel) == (NEW_KERNEL, NEW_KERNEL) and name in cluster.serving()


def _has_toolkit(cluster, name):
    return cluster.host(name).default_is_toolkit and name in cluster.serving()


def _has_plugin(namespace, gpus):
    def is_done(cluster, name):
        found = cluster.plugins().get(name, {"metadata": {}})["metadata"].get("namespace")
        return (found, resources_of(cluster.node(name))) == (namespace, {"nvidia.com/gpu": gpus})

    return is_done


def time_slicing(replicas):
    config = {
        "version": "v1",
        "sharing": {"timeSlicing": {"resources": [{"name": "nvidia.com/gpu", "replicas": replicas}]}},
    }
    return {"device_plugin_values": {"config": {"map": {"default": json.dumps(config)}}}}


def group(version, name="all", **more):
    selector = {"kubernetes.io/os": "linux"}
    return {"gpu_driver_groups": [{"name": name, "nodeSelector": selector, "version": version, **more}]}


_OLD, _NEW = {"gpu_driver_version": OLD}, {"gpu_driver_version": NEW}
_INSTALLED, _MIGRATED = ("install", _OLD), ("migrate", {**_OLD, "gpu_confirm": True, "gpu_max_unavailable": 3})
_BY_MANIFEST = ("device_plugin", {"device_plugin_method": "manifest", "gpu_confirm": True, "gpu_max_unavailable": 3})
_HELM = "nvidia-device-plugin"
_MOVE = {"gpu_host_driver_version": HOST_NEW}
_PURGE, _RESTORE, _REPAIR = (f"nvidia_driver_{name}" for name in ("purge", "snapshot", "repair"))
_TOOLKIT, _PATCH = "nvidia_container_toolkit", "nvidia_host_patch"
_LIKE_REPAIR = {"reboots": True, "goes_back": True, "edits_objects": False}

OPERATIONS = {
    "migrate": Operation(
        "migrate", "migrate", _OLD, _runs(OLD), "standalone", None, _PURGE, "plan", reboots=True, goes_back=True
    ),
    "rollback": Operation(
        "rollback", "rollback", {}, _host_runs(DRIVER), "standalone", _MIGRATED, _RESTORE, reboots=True
    ),
    "repair": Operation("repair", "repair", _MOVE, _host_runs(HOST_NEW), "standalone", None, _REPAIR, **_LIKE_REPAIR),
    "patch": Operation("patch", "patch", {}, _is_patched, "standalone", None, _PATCH, **_LIKE_REPAIR),
    "device_plugin": Operation(
        "device_plugin", "device_plugin", {}, _has_toolkit, "bare", None, _TOOLKIT, edits_objects=False
    ),
    "install": Operation("install", "install", _NEW, _runs(NEW), before=_INSTALLED),
    "driver_groups": Operation(
        "driver_groups", "driver_groups", group(NEW), _runs(NEW), before=("install", group(OLD))
    ),
    "upgrade_driver": Operation(
        "upgrade_driver", "upgrade_driver", _NEW, _runs(NEW), before=_INSTALLED, goes_back=True
    ),
    "patch after migrate": Operation(
        "patch", "patch", {}, _is_patched, "standalone", _MIGRATED, _PATCH, **_LIKE_REPAIR
    ),
    "blank hosts": Operation(
        "device_plugin",
        "device_plugin",
        _MOVE,
        _host_runs(HOST_NEW),
        "clean",
        None,
        _REPAIR,
        goes_back=True,
        edits_objects=False,
    ),
    "plugin change": Operation(
        "device_plugin",
        "device_plugin",
        time_slicing(2),
        _has_plugin(_HELM, 8),
        "standalone",
        goes_back=True,
        drains=False,
        coming=({"nvidia.com/gpu": 8},),
    ),
    "manifest to Helm": Operation(
        "device_plugin", "device_plugin", {}, _has_plugin(_HELM, 4), "bare", _BY_MANIFEST, goes_back=True, drains=False
    ),
    "switch to groups": Operation(
        "driver_groups", "driver_groups", group(NEW), _runs(NEW), before=_INSTALLED, release="v26.7.0"
    ),
    "renamed group": Operation(
        "driver_groups", "driver_groups", group(NEW, "new"), _runs(NEW), before=("install", group(OLD))
    ),
    "module gpu_operator_migrate": Operation(
        OWN_PLAYBOOK, "migrate", _OLD, _runs(OLD), "standalone", None, _PURGE, "plan", reboots=True
    ),
    "role gpu_operator": Operation(ROLES, "install", {"role": "gpu_operator", **_NEW}, _runs(NEW), before=_INSTALLED),
    "role device_plugin": Operation(
        ROLES, "device_plugin", {"role": "device_plugin"}, _has_toolkit, "bare", None, _TOOLKIT, edits_objects=False
    ),
}

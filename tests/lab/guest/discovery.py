"""Node Feature Discovery and GPU Feature Discovery. The NFD worker labels its Node itself."""

import contextlib
import glob
import os
import time
from concurrent.futures import ThreadPoolExecutor

from . import get, put, read_state
from .kube import NODES, Api, ApiError
from .pod import NODE, idle, serve_health

FEATURES = "/etc/kubernetes/node-feature-discovery/features.d"
NODE_FEATURES = "/apis/nfd.k8s-sigs.io/v1alpha1/nodefeatures"
PREFIX = "feature.node.kubernetes.io/"
OWNED = "nfd.node.kubernetes.io/feature-labels"


def _publish(api, node, labels):
    owned = filter(None, api.get(f"{NODES}/{node}")["metadata"].get("annotations", {}).get(OWNED, "").split(","))
    stale = dict.fromkeys(name if "/" in name else PREFIX + name for name in owned)
    names = ",".join(sorted(name.removeprefix(PREFIX) for name in labels))
    api.patch(f"{NODES}/{node}", {"metadata": {"labels": {**stale, **labels}, "annotations": {OWNED: names or None}}})


def _pairs(text):
    return {key: value.strip('"') for key, _, value in (line.partition("=") for line in text.splitlines()) if value}


def _from_objects(api):
    """The labels of the node's NodeFeature objects, which NVIDIA's GFD writes."""
    try:
        objects = api.items(f"{NODE_FEATURES}?labelSelector=nfd.node.kubernetes.io/node-name={NODE}")
    except ApiError:  # no such CRD
        return {}
    return {name: value for item in objects for name, value in item["spec"].get("labels", {}).items()}


def _serve_grpc_health(arguments):
    """Up to v0.17, NFD's chart probes by gRPC. The server lasts as long as its caller keeps it."""
    if "-grpc-health=8082" not in arguments:
        return None
    import grpc

    serving = {"Check": grpc.unary_unary_rpc_method_handler(lambda *_: b"\x08\x01")}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("grpc.health.v1.Health", serving)]
    )
    server.add_insecure_port("0.0.0.0:8082")
    server.start()
    return server


def nfd_worker(*arguments):
    serve_health(8080)
    _health = _serve_grpc_health(arguments)
    release = _pairs(get("/host-etc/os-release"))
    fixed = {f"{PREFIX}system-os_release.{key}": release[key] for key in ("ID", "VERSION_ID")}
    fixed[f"{PREFIX}kernel-version.full"] = os.uname().release.replace("+", "_")
    if any("0x10de" in get(path) for path in glob.glob("/host-sys/bus/pci/devices/*/vendor")):
        fixed[f"{PREFIX}pci-10de.present"] = "true"
    api, published, due = Api(), None, 0
    while True:
        with contextlib.suppress(OSError):  # the API server may be away
            labels = {**fixed, **_pairs(get(f"{FEATURES}/gfd")), **_from_objects(api)}
            if labels != published or time.monotonic() > due:
                _publish(api, NODE, labels)
                published, due = labels, time.monotonic() + 60
        time.sleep(1)


def nfd_master(*arguments):
    if "-prune" not in arguments:
        _health = _serve_grpc_health(arguments)
        idle()
    api = Api()
    for node in api.items(NODES):
        _publish(api, node["metadata"]["name"], {})


def _gpu_labels(state, config):
    from .plugin import resources, settings

    strategy, sharing, shared = settings(config)
    replicas = next((entry["replicas"] for entry in shared.get("resources", [])), 1)
    suffix = "-SHARED" if replicas > 1 and not shared.get("renameByDefault") else ""
    labels = {
        "cuda.driver-version.full": state["version"],
        "cuda.driver-version.major": state["version"].split(".")[0],
        "gpu.product": state["model"].replace(" ", "-") + suffix,
        "gpu.count": len(state["gpus"]),
        "gpu.memory": state["memory"],
        "gpu.replicas": replicas,
        "gpu.sharing-strategy": sharing.replace("timeSlicing", "time-slicing"),
        "mig.capable": str(state["mig_capable"]).lower(),
        "mig.strategy": strategy,
        "mps.capable": str(sharing == "mps").lower(),
    }
    found = resources(state, config)
    labels.update({f"{name.split('/')[1]}.count": len(found[name]) for name in found if "/mig-" in name})
    return "".join(f"nvidia.com/{name}={value}\n" for name, value in labels.items())


def gfd(*_):
    if not read_state().get("version"):
        return "failed to initialize NVML: could not load NVML library"
    published = None
    try:
        while True:
            inputs = read_state(), get(os.environ.get("CONFIG_FILE", ""))
            if inputs != published and inputs[0]["version"]:
                put(f"{FEATURES}/gfd", _gpu_labels(*inputs))
                published = inputs
            time.sleep(1)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{FEATURES}/gfd")

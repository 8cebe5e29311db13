"""CDI specs: what a container needs of the driver and of each GPU. The real containerd reads them."""

import glob
import json
import os

from . import CONTROL_DEVICES, GPU_STATE, LIBRARIES, get, put, smi

FOLDER = "/var/run/cdi"
MANAGEMENT = "management.nvidia.com/gpu"
PLUGIN = "k8s.device-plugin.nvidia.com/gpu"


def _nodes(paths):
    return {"deviceNodes": [{"path": path} for path in paths]}


def devices(state):
    """The edits for each name by which a GPU or a MIG slice can be asked for."""
    named = {"all": _nodes(f"/dev/nvidia{index}" for index in range(len(state["gpus"])))}
    for index, gpu in enumerate(state["gpus"]):
        names = (str(index), gpu["uuid"], *(uuid for _, uuid in smi.slices(gpu)))
        named.update(dict.fromkeys(names, _nodes([f"/dev/nvidia{index}"])))
    return named


def driver_edits(root, library, host=""):
    """`root` and `library` are paths on the host, whose files the caller sees under `host`."""
    mounts = {
        "/usr/bin/nvidia-smi": f"{root}/usr/bin/nvidia-smi",
        f"{LIBRARIES}/{os.path.basename(library)}": library,
        f"{LIBRARIES}/libnvidia-ml.so.1": library,
        GPU_STATE: GPU_STATE,
    }
    return {
        **_nodes(path for path in CONTROL_DEVICES if os.path.exists(host + path)),
        "mounts": [{"containerPath": at, "hostPath": source, "options": ["bind"]} for at, source in mounts.items()],
    }


def write_spec(kind, named, edits, hook, folder=FOLDER):
    """With `void`, NVIDIA's runtime leaves alone a container that has its devices from a spec."""
    hooks = [{"hookName": "createContainer", "path": hook, "args": ["nvidia-cdi-hook", "update-ldcache"]}]
    spec = {
        "cdiVersion": "0.5.0",
        "kind": kind,
        "devices": [{"name": name, "containerEdits": own} for name, own in named.items()],
        "containerEdits": {**edits, "hooks": hooks, "env": ["NVIDIA_VISIBLE_DEVICES=void"]},
    }
    put(f"{folder}/{kind.replace('/', '-')}.json", json.dumps(spec))


def read_specs():
    specs = [json.loads(get(path)) for path in glob.glob(f"{FOLDER}/*.json")]
    return {
        f"{spec['kind']}={device['name']}": [spec["containerEdits"], device["containerEdits"]]
        for spec in specs
        for device in spec["devices"]
    }

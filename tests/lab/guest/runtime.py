"""What nvidia-container-runtime does before runc: put the driver into a container that asks for GPUs."""

import json
import os
from itertools import pairwise

from . import GPU_STATE, LIBRARIES, get, put, smi

REASONS = {
    6: "nvml error: no devices found",
    9: "nvml error: driver not loaded",
    12: "load library failed: libnvidia-ml.so.1: cannot open shared object file: no such file or directory",
    18: "nvml error: driver/library version mismatch",
}


def driver_mounts(root, library):
    """Paths in the container, with their sources on the host."""
    return {
        "/usr/bin/nvidia-smi": f"{root}/usr/bin/nvidia-smi",
        f"{LIBRARIES}/{os.path.basename(library)}": library,
        GPU_STATE: GPU_STATE,
    }


def inject(driver_root, *arguments):
    after = dict(pairwise(arguments))
    path, root = f"{after['--bundle']}/config.json", driver_root.rstrip("/")
    spec = json.loads(get(path))
    env = dict(entry.split("=", 1) for entry in spec["process"].get("env", []))
    already = any(mount["destination"] == GPU_STATE for mount in spec["mounts"])
    if already or env.get("NVIDIA_VISIBLE_DEVICES", "") in ("", "void", "none"):
        return 0
    try:
        smi.initialise(root)
    except smi.NvmlError as error:
        message = (
            f"error running prestart hook #0: nvidia-container-cli: initialization error: {REASONS[error.args[0]]}"
        )
        with open(after["--log"], "a") as log:  # containerd takes the reason from runc's log
            print(json.dumps({"level": "error", "msg": message}), file=log)
        return 1
    for target, source in driver_mounts(root, smi.library(root)).items():
        spec["mounts"].append({"destination": target, "source": source, "type": "bind", "options": ["bind"]})
    put(path, json.dumps(spec))
    return 0

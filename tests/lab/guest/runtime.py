"""What nvidia-container-runtime does before runc: put the driver into a container that asks for GPUs."""

import json
import os
from itertools import pairwise

from . import cdi, get, put, smi

REASONS = {
    6: "nvml error: no devices found",
    9: "nvml error: driver not loaded",
    12: "load library failed: libnvidia-ml.so.1: cannot open shared object file: no such file or directory",
    18: "nvml error: driver/library version mismatch",
}
HOOK_FAILED = "error running prestart hook #0: nvidia-container-cli:"


class InjectionError(Exception):
    pass


def _from_specs(names):
    """Mode `cdi`: a bare name belongs to the management spec, whose only device is `all`."""
    qualified = [name if "=" in name else f"{cdi.MANAGEMENT}={name}" for name in names]
    known = cdi.read_specs()
    if missing := [name for name in qualified if name not in known]:
        raise InjectionError(f"failed to inject CDI devices: unresolvable CDI devices {', '.join(missing)}")
    return [edits for name in qualified for edits in known[name]]


def _from_driver(names, root):
    try:
        state = smi.initialise(root)
    except smi.NvmlError as error:
        raise InjectionError(f"{HOOK_FAILED} initialization error: {REASONS[error.args[0]]}") from None
    known = cdi.devices(state)
    if missing := [name for name in names if name not in (*known, "none")]:
        raise InjectionError(f"{HOOK_FAILED} device error: {missing[0]}: unknown device")
    return [cdi.driver_edits(root, smi.library(root)), *(known.get(name, {}) for name in names)]


def _apply(spec, edits):
    devices = spec["linux"].setdefault("devices", [])
    for node in edits.get("deviceNodes", ()):
        if not any(device["path"] == node["path"] for device in devices):
            number = os.stat(node["path"]).st_rdev
            devices.append({**node, "type": "c", "major": os.major(number), "minor": os.minor(number)})
    for mount in edits.get("mounts", ()):
        if not any(other["destination"] == mount["containerPath"] for other in spec["mounts"]):
            paths = {"destination": mount["containerPath"], "source": mount["hostPath"]}
            spec["mounts"].append({**paths, "type": "bind", "options": mount["options"]})


def inject(driver_root, mode, *arguments):
    after = dict(pairwise(arguments))
    path = f"{after['--bundle']}/config.json"
    spec = json.loads(get(path))
    env = dict(entry.split("=", 1) for entry in spec["process"].get("env", []))
    names = [name.strip() for name in env.get("NVIDIA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    if not names or "void" in names:
        return 0
    try:
        by_spec = mode == "cdi" or all("=" in name for name in names)
        for edits in _from_specs(names) if by_spec else _from_driver(names, driver_root.rstrip("/")):
            _apply(spec, edits)
    except InjectionError as error:
        with open(after["--log"], "a") as log:  # containerd takes the reason from runc's log
            print(json.dumps({"level": "error", "msg": str(error)}), file=log)
        return 1
    put(path, json.dumps(spec))
    return 0

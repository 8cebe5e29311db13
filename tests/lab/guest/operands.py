"""The operator's validator and MIG manager."""

import contextlib
import glob
import os
import shutil
import subprocess
import time
from pathlib import Path

from . import LIBRARIES, get, put, read_state, write_state
from .kube import NODES, Api
from .pod import DRIVER_ROOT, NODE, VALIDATIONS, host_driver_works, wait_until

PROGRAMS = {"toolkit": "nvidia-smi", "cuda": "vectorAdd"}


def _driver_root():
    if host_driver_works():
        return "/"
    started = os.path.exists(f"{VALIDATIONS}/.driver-ctr-ready")  # the driver container's startup probe writes it
    return started and os.path.exists(f"{DRIVER_ROOT}{LIBRARIES}/libnvidia-ml.so.1") and DRIVER_ROOT


def validator(*_):
    component, result = os.environ["COMPONENT"], ""
    Path(VALIDATIONS, f"{component}-ready").unlink(missing_ok=True)
    if component == "driver":
        root = wait_until(_driver_root)
        result = f"IS_HOST_DRIVER={str(root == '/').lower()}\nNVIDIA_DRIVER_ROOT={root}\n"
    elif program := PROGRAMS.get(component):
        if not shutil.which(program) or subprocess.run(program).returncode:
            return f"error validating {component} installation: {program} is missing or failed"
    elif component == "plugin":
        api = Api()

        def has_capacity():  # not allocatable: the real one is as easily satisfied
            capacity = api.get(f"{NODES}/{NODE}")["status"]["capacity"]
            return any(name.startswith("nvidia.com/") and count != "0" for name, count in capacity.items())

        wait_until(has_capacity, 0.5)
    return put(f"{VALIDATIONS}/{component}-ready", result)


def _apply_mig(name):
    import yaml

    files = glob.glob("/mig-parted-config/*.yaml")
    profiles = yaml.safe_load(get(files[0]))["mig-configs"] if files else {}
    entries = {"all-disabled": [{"devices": "all", "mig-enabled": False}], **profiles}.get(name)
    if entries is None:
        return "failed"
    state = read_state()
    for index, gpu in enumerate(state["gpus"]):
        for entry in entries:
            model = state["device"][2:].upper() in str(entry.get("device-filter", state["device"])).upper()
            if model and (entry["devices"] == "all" or index in entry["devices"]):
                layout = [profile for profile, count in entry.get("mig-devices", {}).items() for _ in range(count)]
                gpu["mig"] = sorted(layout, reverse=True) if entry["mig-enabled"] else None
    write_state(state)
    return "success"


def mig_manager(*_):
    api, applied = Api(), None
    while True:
        with contextlib.suppress(OSError):  # the API server may be away
            wanted = api.get(f"{NODES}/{NODE}")["metadata"]["labels"].get("nvidia.com/mig.config")
            if wanted and wanted != applied:
                api.label(NODE, {"nvidia.com/mig.config.state": _apply_mig(wanted)})
                applied = wanted
        time.sleep(2)

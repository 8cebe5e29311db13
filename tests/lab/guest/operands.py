"""The operator's driver container, driver manager, validator and MIG manager."""

import contextlib
import glob
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

from . import DRIVER_CRASHES, GPU_STATE, LIBRARIES, get, launcher, put, read_state, write_state
from .kube import NODES, Api
from .pod import HOST, NODE, VALIDATIONS, enabled, wait_until

DRIVER_ROOT = "/run/nvidia/driver"
DRIVER_STARTED = Path(VALIDATIONS, ".driver-ctr-ready")
DEPLOY = "nvidia.com/gpu.deploy."
PAUSED = "paused-for-driver-upgrade"
DRIVER_USERS = {
    "operator-validator": "nvidia-operator-validator",
    "container-toolkit": "nvidia-container-toolkit-daemonset",
    "device-plugin": "nvidia-device-plugin-daemonset",
    "gpu-feature-discovery": "gpu-feature-discovery",
    "mig-manager": "nvidia-mig-manager",
}


def _kernel(*arguments):
    return subprocess.run(["chroot", HOST, "/usr/local/sbin/lab-kernel", *arguments]).returncode


def _host_driver_works():
    return subprocess.run(["chroot", "/host", "/usr/bin/nvidia-smi"], capture_output=True).returncode == 0


def _remove_driver():
    DRIVER_STARTED.unlink(missing_ok=True)
    shutil.rmtree(f"{DRIVER_ROOT}/usr", ignore_errors=True)
    _kernel("unload")


def driver_manager(*_):
    api = Api()
    if _host_driver_works():
        print("NVIDIA GPU driver is already pre-installed on the node, disabling the containerized driver")
        api.label(NODE, {f"{DEPLOY}driver": "pre-installed"})
        signal.pause()
    if os.path.exists(f"{HOST}/sys/module/nouveau"):
        return "failed to unload nouveau driver: rmmod: ERROR: Module nouveau is in use"
    metadata = api.get(f"{NODES}/{NODE}")["metadata"]
    if json.loads(get(f"{HOST}{GPU_STATE}/state.json")).get("was_loaded"):
        users = [name for name in DRIVER_USERS if metadata["labels"].get(DEPLOY + name) in ("true", PAUSED)]
        api.label(NODE, {DEPLOY + name: PAUSED for name in users})
        apps = ",".join(DRIVER_USERS[name] for name in users)
        query = f"/api/v1/pods?fieldSelector=spec.nodeName={NODE}&labelSelector=app+in+({apps})"
        wait_until(lambda: not api.items(query), 0.5)
        _remove_driver()
        api.label(NODE, {DEPLOY + name: "true" for name in users})
    evicts = enabled("ENABLE_GPU_POD_EVICTION", "true") or enabled("ENABLE_AUTO_DRAIN")
    if evicts and metadata.get("annotations", {}).get("nvidia.com/gpu-driver-upgrade-enabled") != "true":
        api.patch(f"{NODES}/{NODE}", {"spec": {"unschedulable": None}})  # whoever cordoned it
    return 0


def driver(action, *_):
    if action != "init":
        return 0 if action.startswith("probe") else signal.pause()
    if crashes := int(get(HOST + DRIVER_CRASHES) or 0):
        put(HOST + DRIVER_CRASHES, str(crashes - 1))
        return "Could not resolve Linux kernel version"
    version = os.environ["IMAGE_TAG"].split("-")[0]
    for root in ("", DRIVER_ROOT):
        put(f"{root}/usr/bin/nvidia-smi", launcher("smi", "main"))
        put(f"{root}{LIBRARIES}/libnvidia-ml.so.{version}", "stand-in library\n")
        Path(f"{root}{LIBRARIES}/libnvidia-ml.so.1").unlink(missing_ok=True)
        os.symlink(f"libnvidia-ml.so.{version}", f"{root}{LIBRARIES}/libnvidia-ml.so.1")
    # This container's /sys is the machine's, which has no such module.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/sys/module"], check=True)
    for path in (GPU_STATE, "/sys/module/nvidia"):
        os.symlink(HOST + path, path)
    try:
        _kernel("unload")
        if _kernel("load", version, *get("/drivers/nvidia.conf").split()):
            return 1
        put(str(DRIVER_STARTED), "")
        print("Done, now waiting for signal")
        return signal.pause()
    finally:
        _remove_driver()


def _driver_root():
    if _host_driver_works():
        return "/"
    return DRIVER_STARTED.exists() and glob.glob(f"{DRIVER_ROOT}{LIBRARIES}/libnvidia-ml.so.1") and DRIVER_ROOT


def validator(*_):
    component, result = os.environ["COMPONENT"], ""
    Path(VALIDATIONS, f"{component}-ready").unlink(missing_ok=True)
    if component == "driver":
        root = wait_until(_driver_root)
        result = f"IS_HOST_DRIVER={str(root == '/').lower()}\nNVIDIA_DRIVER_ROOT={root}\n"
    elif component == "toolkit" and (not shutil.which("nvidia-smi") or subprocess.run("nvidia-smi").returncode):
        return "error validating toolkit installation: nvidia-smi is missing or failed"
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

"""The operator's driver container, and the driver manager that runs before it."""

import glob
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time

from . import DRIVER_CRASHES, FABRIC, GPU_STATE, get, launcher, put, put_library
from .kube import NODES, Api
from .pod import DRIVER_ROOT, HOST, NODE, enabled, host_driver_works, wait_until

DEPLOY = "nvidia.com/gpu.deploy."
PAUSED = "paused-for-driver-upgrade"
DRIVER_USERS = {
    "operator-validator": "nvidia-operator-validator",
    "container-toolkit": "nvidia-container-toolkit-daemonset",
    "device-plugin": "nvidia-device-plugin-daemonset",
    "gpu-feature-discovery": "gpu-feature-discovery",
    "dcgm-exporter": "nvidia-dcgm-exporter",
    "dcgm": "nvidia-dcgm",
    "mig-manager": "nvidia-mig-manager",
}


def _kernel(*arguments):
    return subprocess.run(["chroot", HOST, "/usr/local/sbin/lab-kernel", *arguments]).returncode == 0


def _remove_driver():
    """Whether it could: a process that holds a device keeps the module loaded."""
    if unloaded := _kernel("unload"):
        shutil.rmtree(f"{DRIVER_ROOT}/usr", ignore_errors=True)
    return unloaded


def _wait_for_mofed():
    if not any("0x15b3" in get(path) for path in glob.glob(f"{HOST}/sys/bus/pci/devices/*/vendor")):
        return
    sign = "/sys/module/mlx5_core" if enabled("USE_HOST_MOFED") else "/run/mellanox/drivers/.driver-ready"
    while not os.path.exists(HOST + sign):
        print("Waiting for MOFED to be installed...")
        time.sleep(5)


def manager(*_):
    api, node = Api(), f"{NODES}/{NODE}"
    if host_driver_works():
        print("NVIDIA GPU driver is already pre-installed on the node, disabling the containerized driver")
        api.label(NODE, {f"{DEPLOY}driver": "pre-installed"})
        time.sleep(60)
        return "driver is pre-installed on host"
    metadata = api.get(node)["metadata"]
    users = [DEPLOY + name for name in DRIVER_USERS if metadata["labels"].get(DEPLOY + name) in ("true", PAUSED)]
    api.label(NODE, {**dict.fromkeys(users, PAUSED), f"{DEPLOY}nvsm": ""})
    query = f"/api/v1/pods?fieldSelector=spec.nodeName={NODE}&labelSelector=app+in+({','.join(DRIVER_USERS.values())})"
    wait_until(lambda: not api.items(query), 0.5)
    by_itself = metadata.get("annotations", {}).get("nvidia.com/gpu-driver-upgrade-enabled") != "true"
    cordons = by_itself and (enabled("ENABLE_GPU_POD_EVICTION", "true") or enabled("ENABLE_AUTO_DRAIN"))
    if cordons:
        api.patch(node, {"spec": {"unschedulable": True}})
    unloaded = _remove_driver()
    if unloaded and enabled("GPU_DIRECT_RDMA_ENABLED"):
        _wait_for_mofed()
    if cordons:
        api.patch(node, {"spec": {"unschedulable": None}})  # whoever cordoned it first
    api.label(NODE, dict.fromkeys(users, "true"))
    if not unloaded:
        return "failed to uninstall nvidia driver components: failed to unload driver: resource temporarily unavailable"
    if os.path.exists(f"{HOST}/sys/module/nouveau"):
        return "failed to unload nouveau driver: resource temporarily unavailable"
    return 0


def _fetch_headers():
    """With the real apt, from the image's own sources. Returns why not."""
    kernel = json.loads(get(f"{HOST}{GPU_STATE}/state.json"))["kernel"]
    if subprocess.run(["apt-get", "-qq", "update"]).returncode:
        return "ERROR: Failed to update package cache."
    if not subprocess.run(["apt-cache", "show", f"linux-headers-{kernel}"], capture_output=True).stdout:
        return "Could not resolve Linux kernel version"
    download = ["apt-get", "-qq", "download", f"linux-headers-{kernel}", f"linux-image-{kernel}"]
    return subprocess.run(download, cwd=tempfile.mkdtemp()).returncode


def _install(version):
    for root in ("", DRIVER_ROOT):
        put(f"{root}/usr/bin/nvidia-smi", launcher("smi", "main"))
        put_library(root, version)
    # This container's /sys is the machine's, which has no such module.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/sys/module"], check=True)
    for path in (GPU_STATE, "/sys/module/nvidia"):
        if not os.path.exists(path):
            os.symlink(HOST + path, path)


def container(action, *_):
    if action != "init":
        return 0 if action.startswith("probe") else signal.pause()
    if crashes := int(get(HOST + DRIVER_CRASHES) or 0):
        put(HOST + DRIVER_CRASHES, str(crashes - 1))
        return "Could not resolve Linux kernel version"
    if not _remove_driver():
        return "Could not unload NVIDIA driver kernel modules, driver is in use"
    version = os.environ["IMAGE_TAG"].split("-")[0]
    try:
        if error := _fetch_headers():
            return error
        _install(version)
        if not _kernel("load", version, *get("/drivers/nvidia.conf").split()):
            return 1
        put(FABRIC, "")
        print("Done, now waiting for signal")
        return signal.pause()
    finally:
        _remove_driver()

"""Stand-ins that run on the nodes and in pods, where this package is /opt/lab/guest."""

import json
import os
import shutil

LIBRARIES = f"/usr/lib/{os.uname().machine}-linux-gnu"
GPU_STATE = "/run/gpu-state"  # what only a kernel would know; a container sees it if it was given GPUs
FABRIC = f"{GPU_STATE}/fabric"  # exists while a Fabric Manager runs
CONTROL_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")
MOCK_NVML = "/opt/lab/libnvidia-ml.so"  # only where the lab's user has supplied one
NVML_CONFIG = f"{GPU_STATE}/nvml.yaml"
NVML_CONFIG_LINK = "/usr/config/config.yaml"  # where the mock looks, below the root that it was loaded from
HARDWARE = "/var/lib/lab/hardware.json"
DRIVER_CRASHES = "/var/lib/lab/driver-crashes"


def launcher(module, function, *arguments):
    """The text of a program that calls one function of this package."""
    return (
        f"#!/usr/bin/python3 -I\nimport sys\nsys.path.append('/opt/lab')\nfrom guest.{module} import {function}\n"
        f"sys.exit({function}(*{arguments!r}, *sys.argv[1:]))\n"
    )


def runtime_script(driver_root, mode="auto", needs_module=False):
    """The text of nvidia-container-runtime: runc, after a change to the container's spec."""
    inject = f'/usr/local/sbin/lab-inject {driver_root} {mode} "$@" || exit 1'
    bypass = '[ -e /sys/module/nvidia ] || exec runc "$@"\n' if needs_module else ""
    return f'#!/bin/sh\n{bypass}case " $* " in *" create "*) {inject} ;; esac\nexec runc "$@"\n'


def put(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.new", "w") as file:
        file.write(text)
    os.chmod(f"{path}.new", 0o755 if text.startswith("#!") else 0o644)
    os.replace(f"{path}.new", path)


def put_library(root, version):
    """Install libnvidia-ml of that version below root."""
    library = f"{root}{LIBRARIES}/libnvidia-ml.so.{version}"
    put(library, "stand-in library\n")
    links = {f"{root}{LIBRARIES}/libnvidia-ml.so.1": os.path.basename(library)}
    if os.path.exists(MOCK_NVML):
        shutil.copy(MOCK_NVML, library)
        links[root + NVML_CONFIG_LINK] = NVML_CONFIG
    for link, target in links.items():
        put(link, "")
        os.unlink(link)
        os.symlink(target, link)


def get(path):
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError:
        return ""


def read_state():
    return json.loads(get(f"{GPU_STATE}/state.json") or "{}")


def write_state(state):
    put(f"{GPU_STATE}/state.json", json.dumps(state))

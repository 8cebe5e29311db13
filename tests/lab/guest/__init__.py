"""Stand-ins that run on the nodes and in pods, where this package is /opt/lab/guest."""

import json
import os

LIBRARIES = f"/usr/lib/{os.uname().machine}-linux-gnu"
GPU_STATE = "/run/gpu-state"  # what only a kernel would know; a container sees it if it was given GPUs
HARDWARE = "/var/lib/lab/hardware.json"
DRIVER_CRASHES = "/var/lib/lab/driver-crashes"


def launcher(module, function, *arguments):
    """The text of a program that calls one function of this package."""
    return (
        f"#!/usr/bin/python3 -I\nimport sys\nsys.path.append('/opt/lab')\nfrom guest.{module} import {function}\n"
        f"sys.exit({function}(*{arguments!r}, *sys.argv[1:]))\n"
    )


def runtime_script(driver_root):
    """The text of nvidia-container-runtime: runc, after a change to the container's spec."""
    inject = f'/usr/local/sbin/lab-inject {driver_root} "$@" || exit 1'
    return f'#!/bin/sh\ncase " $* " in *" create "*) {inject} ;; esac\nexec runc "$@"\n'


def put(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.new", "w") as file:
        file.write(text)
    os.chmod(f"{path}.new", 0o755 if text.startswith("#!") else 0o644)
    os.replace(f"{path}.new", path)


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

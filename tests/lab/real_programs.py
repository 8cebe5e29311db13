"""NVIDIA's own programs, from the folder that LAB_OPERANDS names. Each replaces its stand-in, in the nodes only."""

import os
from dataclasses import replace
from pathlib import Path

from lab.guest import LIBRARIES, MOCK_NVML
from lab.machine import LabError

NVML = "libnvidia-ml.so"
CONTROLLER = "gpu-operator"
INSTALLER = "nvidia-ctk-installer"
TOOLS = (
    "nvidia-ctk",
    "nvidia-cdi-hook",
    "nvidia-container-runtime",
    "nvidia-container-runtime.cdi",
    "nvidia-container-runtime.legacy",
    "nvidia-container-runtime-hook",
)
_ARTIFACTS = "artifacts/deb"


def _in_bin(*names):
    return {name: f"usr/bin/{name}" for name in names}


_VALIDATOR = {**_in_bin("nvidia-validator"), "validator/manifests": "opt/validator/manifests"}
# For each image: a name in the folder, and its path in the image.
_PLACES = {
    "gpu-operator": {
        **_in_bin(CONTROLLER, "manage-crds", "cleanup-gpuclusters"),
        **_VALIDATOR,
        "assets": "opt/gpu-operator",
        "manifests": "opt/gpu-operator/manifests",
        "crds": "opt/gpu-operator",
    },
    "gpu-operator-validator": _VALIDATOR,
    "container-toolkit": {
        INSTALLER: "usr/bin/nvidia-toolkit",
        **{name: f"{_ARTIFACTS}/usr/bin/{name}" for name in TOOLS},
    },
    "k8s-driver-manager": _in_bin("driver-manager"),
    "k8s-device-plugin": _in_bin("nvidia-device-plugin", "config-manager", "gpu-feature-discovery"),
    "node-feature-discovery": _in_bin("nfd-master", "nfd-worker", "nfd-gc"),
    "driver": {NVML: MOCK_NVML.lstrip("/")},
}
_NEEDS = {
    CONTROLLER: ("assets", "manifests"),
    "manage-crds": ("crds",),
    "nvidia-validator": ("validator/manifests",),
    INSTALLER: (*TOOLS, NVML),
    **dict.fromkeys(("nvidia-container-runtime", "nvidia-device-plugin", "gpu-feature-discovery"), (NVML,)),
}
# The installer copies libnvidia-container, which nothing calls in the modes that the lab can run.
_PLACEHOLDERS = {
    INSTALLER: {
        f"{_ARTIFACTS}/usr/bin/nvidia-container-cli": "#!/bin/sh\nexit 1\n",
        **{f"{_ARTIFACTS}{LIBRARIES}/libnvidia-container{end}.so.1": "" for end in ("", "-go")},
    }
}
# Both would look for NVIDIA's device numbers in the machine's kernel.
_ENVIRONMENT = {
    INSTALLER: ["TOOLKIT_PACKAGE_TYPE=deb", "CREATE_DEVICE_NODES=none"],
    "nvidia-validator": ["DISABLE_DEV_CHAR_SYMLINK_CREATION=true"],
}


def find(name):
    """The path of that program or folder, or None."""
    folder = os.environ.get("LAB_OPERANDS")
    return path if folder and (path := Path(folder, name).absolute()).exists() else None


def found():
    """The names of all that the lab will use. Fails if one lacks what it needs."""
    names = sorted({name for places in _PLACES.values() for name in places if find(name)})
    if (folder := os.environ.get("LAB_OPERANDS")) and not names:
        raise LabError(f"LAB_OPERANDS names {folder}, which holds no program that the lab knows. See docs/lab.md.")
    for name in names:
        if missing := [other for other in _NEEDS.get(name, ()) if other not in names]:
            raise LabError(f"{name} in LAB_OPERANDS also needs: {', '.join(missing)}.")
    return names


def of_image(image):
    """The files to lay over a stand-in image, as a path in it and a Path or text; and the variables that they need."""
    places = {name: place for name, place in _PLACES.get(image, {}).items() if find(name)}
    files = [(place, find(name)) for name, place in places.items()]
    files += [item for name in places for item in _PLACEHOLDERS.get(name, {}).items()]
    return files, [entry for name in places for entry in _ENVIRONMENT.get(name, ())]


def in_package(deb):
    """The stand-in package, with the real tools of the toolkit and the mock NVML."""

    def content(path, stand_in):
        name = Path(path).name
        real = (
            find(name) if name in TOOLS else find(NVML) if name.startswith(f"{NVML}.") and name.count(".") > 2 else None
        )
        return real or stand_in

    return replace(deb, files={path: content(path, stand_in) for path, stand_in in deb.files.items()})

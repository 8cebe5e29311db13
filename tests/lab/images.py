"""The stand-in images. They share two layers; further ones hold what only one of them has."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

from lab import real_programs
from lab.debs import ARCH, Link, write_files
from lab.downloads import NODE_PACKAGES, cached
from lab.guest import NVML_CONFIG, NVML_CONFIG_LINK, launcher
from lab.machine import FILE_SERVER, PATH, SOURCE, STATE, chroot, write
from lab.roots import DRIVER_ARCHIVE, throwaway_root

REPOSITORY = "registry.lab.test/nvidia"
TEST_IMAGE = f"{REPOSITORY}/cuda:12.8.1-base"
DRIVER_VERSIONS = ("580.126.20", "580.105.08", "580.82.07", "570.172.08", "595.91.07")
OPERATOR_VERSIONS = ("v25.3.0", "v25.10.1", "v26.3.3", "v26.7.0")
TAGS = {
    f"{REPOSITORY}/driver": [f"{version}-debian{system}" for version in DRIVER_VERSIONS for system in (12, 13)],
    f"{REPOSITORY}/cuda": ["12.8.1-base"],
    "registry.k8s.io/pause": ["3.10"],
    "registry.k8s.io/nfd/node-feature-discovery": ["v0.15.3", "v0.17.2", "v0.17.3", "v0.18.2", "v0.18.3", "v0.19.0"],
    "nvcr.io/nvidia/gpu-operator": OPERATOR_VERSIONS,
    "nvcr.io/nvidia/cloud-native/gpu-operator-validator": ["v25.3.0"],
    "nvcr.io/nvidia/cloud-native/k8s-driver-manager": ["v0.8.0", "v0.9.1", "v0.11.0", "v0.12.0"],
    "nvcr.io/nvidia/cloud-native/k8s-mig-manager": ["v0.12.1-ubuntu20.04", "v0.13.1", "v0.14.2", "v0.15.0"],
    "nvcr.io/nvidia/k8s/container-toolkit": ["v1.17.5-ubuntu20.04", "v1.18.1", "v1.19.1", "v1.20.0"],
    "nvcr.io/nvidia/k8s-device-plugin": ["v0.17.1", "v0.17.4", "v0.18.1", "v0.19.3", "v0.20.0"],
    "nvcr.io/nvidia/k8s/dcgm-exporter": [
        "4.1.1-4.0.4-ubuntu22.04",
        "4.4.2-4.7.0-distroless",
        "4.5.3-4.8.2-distroless",
        "4.6.0-4.8.3-distroless",
    ],
}
PROGRAMS = {
    "nvidia-device-plugin": ("plugin", "main"),
    "config-manager": ("plugin", "config_manager"),
    "gpu-feature-discovery": ("discovery", "gfd"),
    "nfd-worker": ("discovery", "nfd_worker"),
    "nfd-master": ("discovery", "nfd_master"),
    "driver-manager": ("driver", "manager"),
    "nvidia-driver": ("driver", "container"),
    "nvidia-validator": ("operands", "validator"),
    "nvidia-mig-manager": ("operands", "mig_manager"),
    "nvidia-toolkit": ("toolkit", "container"),
    **dict.fromkeys(("gpu-operator", "nfd-gc", "dcgm-exporter"), ("pod", "idle")),
}
SHELL_PROGRAMS = {
    "pause": "trap 'exit 0' TERM INT\nwhile :; do sleep 86400 & wait; done",
    "bash": 'exec sh "$@"',
    "mps-control-daemon": '[ "$1" = mount-shm ] || exec pause',
    "manage-crds": "",  # the hook of NVIDIA's chart; the lab's images hold no CRDs
    "cleanup-gpuclusters": "",  # another hook, from v26.7
    "vfio-manage": "",
    "kubectl": "",  # the CRD hook up to v25.3
}
ENTRYPOINTS = {"k8s-device-plugin": "nvidia-device-plugin", "dcgm-exporter": "dcgm-exporter"}
ENVIRONMENT = {
    **{name: ["NVIDIA_VISIBLE_DEVICES=all"] for name in ("k8s-device-plugin", "k8s-mig-manager", "dcgm-exporter")},
    **{name: ["NVIDIA_VISIBLE_DEVICES=void"] for name in ("gpu-operator", "container-toolkit")},
}
CUDA_SAMPLE = {"usr/bin/vectorAdd": launcher("smi", "vector_add")}
OWN_FILES = {
    "gpu-operator": CUDA_SAMPLE,
    "gpu-operator-validator": CUDA_SAMPLE,
    "driver": {"etc/apt/sources.list": f"deb [trusted=yes] {FILE_SERVER}/{DRIVER_ARCHIVE} ./\n"},
}
MEDIA = "application/vnd.oci.image"
REGISTRY = STATE / "registry"

# Each script fills /tmp/tree from the node image. `take` copies programs with the libraries that they load.
TAKE = """
mkdir /tmp/tree; cd /tmp/tree
take() {
    libraries=$(ldd "$@" | grep -o '/lib[^ :]*\\.so[^ :]* ' | sort -u | sed 's|^|/usr|')
    tar -ch "$@" $libraries | tar -x
}
"""
TOOLS_LAYER = """
packages=/usr/lib/python3/dist-packages
mkdir -p usr/bin tmp run var etc
take /usr/bin/python3 /usr/lib/python3.*/lib-dynload/_ssl* $packages/grpc/_cython/*.so /usr/lib/*/libresolv.so.2 \
    /usr/lib/*/libdl.so.2 /usr/lib/*/libpthread.so.0
tar -ch --exclude='_yaml*' /usr/bin/busybox /usr/lib/python3.* $packages/grpc $packages/yaml $packages/six.py | tar -x
ln -s usr/bin bin; ln -s usr/lib lib; ln -s usr/lib64 lib64; ln -s ../run var/run; chmod 1777 tmp
for name in $(busybox --list); do [ -e usr/bin/$name ] || ln -s busybox usr/bin/$name; done
"""
APT_LAYER = """
take /usr/bin/apt-get /usr/bin/apt-cache /usr/bin/apt-config /usr/bin/dpkg /usr/bin/dpkg-deb /usr/lib/apt/methods/*
tar -ch /usr/share/dpkg | tar -x
mkdir -p etc/apt/apt.conf.d etc/apt/preferences.d etc/apt/sources.list.d var/lib/dpkg var/lib/apt/lists/partial \
    var/cache/apt/archives/partial
touch var/lib/dpkg/status
echo 'APT::Sandbox::User "root";' >etc/apt/apt.conf.d/sandbox
"""


def _layer_from_node_image(script):
    def build(folder):
        folder.mkdir()
        with throwaway_root() as root:
            chroot(root, f"{TAKE}{script}tar -cf /tmp/layer.tar .")
            shutil.copy(root / "tmp/layer.tar", folder)

    return (cached("image-layer", (NODE_PACKAGES, TAKE, script), build) / "layer.tar").read_bytes()


def _layer(name, files):
    """`files` are pairs of a path in the image and what write_files takes, or a folder to copy."""
    tree = STATE / "layers" / name
    for path, content in files:
        if isinstance(content, Path) and content.is_dir():
            shutil.copytree(content, tree / path, dirs_exist_ok=True)
        else:
            write_files(tree, {path: content})
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.add(tree, ".")
    shutil.rmtree(tree)
    return data.getvalue()


def _stand_ins():
    return {
        "opt/lab/guest": SOURCE / "guest",
        NVML_CONFIG_LINK: Link(NVML_CONFIG),
        **{f"opt/lab/access/{name}": STATE / "access" / name for name in ("address", "token", "ca.crt")},
        **{f"usr/bin/{name}": launcher("pod", "start", *entry) for name, entry in PROGRAMS.items()},
        **{f"usr/bin/{name}": f"#!/bin/sh\n{code}\n" for name, code in SHELL_PROGRAMS.items()},
    }


def _store(kind, content):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    write(REGISTRY / "blobs" / digest, data)
    return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(data)}


def publish():
    """Fill the registry's folder: blobs/DIGEST, and tags/NAME:TAG with a manifest's digest."""
    shared = (_layer_from_node_image(TOOLS_LAYER), _layer("stand-ins", _stand_ins().items()))
    common = [_store("layer.v1.tar", layer) for layer in shared]
    for name, tags in TAGS.items():
        short = name.rpartition("/")[2]
        real_files, real_env = real_programs.of_image(short)
        own = [_layer_from_node_image(APT_LAYER)] if short == "driver" else []
        if files := [*OWN_FILES.get(short, {}).items(), *real_files]:
            own.append(_layer(short, files))
        layers = [*common, *(_store("layer.v1.tar", layer) for layer in own)]
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        for tag in tags:
            env = [f"PATH={PATH}", f"IMAGE_NAME={name}", f"IMAGE_TAG={tag}", *ENVIRONMENT.get(short, ()), *real_env]
            process = {"Env": env, "Cmd": [ENTRYPOINTS.get(short, "pause")]}
            if short == "node-feature-discovery":  # its chart forbids root
                process["User"] = "65534"
            config = _store(
                "config.v1+json", {"architecture": ARCH, "os": "linux", "config": process, "rootfs": rootfs}
            )
            manifest = {
                "schemaVersion": 2,
                "mediaType": f"{MEDIA}.manifest.v1+json",
                "config": config,
                "layers": layers,
            }
            write(REGISTRY / "tags" / f"{name}:{tag}", _store("manifest.v1+json", manifest)["digest"])

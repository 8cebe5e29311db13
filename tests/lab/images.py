"""The stand-in images. They share two layers, and differ in name and environment."""

import hashlib
import io
import json
import shutil
import tarfile

from lab.debs import ARCH, write_files
from lab.downloads import NODE_PACKAGES, cached
from lab.guest import launcher
from lab.machine import PATH, SOURCE, STATE, chroot, write
from lab.roots import throwaway_root

REPOSITORY = "registry.lab.test/nvidia"
TEST_IMAGE = f"{REPOSITORY}/cuda:12.8.1-base"
DRIVER_VERSIONS = ("580.126.20", "580.105.08", "580.82.07", "570.172.08", "595.91.07")
OPERATOR_VERSIONS = ("v25.3.0", "v25.10.1", "v26.3.3", "v26.7.0")
TAGS = {
    f"{REPOSITORY}/driver": [f"{version}-debian12" for version in DRIVER_VERSIONS],
    f"{REPOSITORY}/cuda": ["12.8.1-base"],
    "registry.k8s.io/pause": ["3.10"],
    "registry.k8s.io/nfd/node-feature-discovery": ["v0.15.3", "v0.17.2", "v0.18.2", "v0.18.3", "v0.19.0"],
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
    "driver-manager": ("operands", "driver_manager"),
    "nvidia-driver": ("operands", "driver"),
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
    "kubectl": "",  # the CRD hook up to v25.3
}
ENTRYPOINTS = {"k8s-device-plugin": "nvidia-device-plugin", "dcgm-exporter": "dcgm-exporter"}
MEDIA = "application/vnd.oci.image"
REGISTRY = STATE / "registry"

# BusyBox, Python, gRPC and YAML from the node image, with the libraries that they load.
TOOLS_LAYER = """
packages=/usr/lib/python3/dist-packages
libraries=$(ldd /usr/bin/python3 /usr/lib/python3.11/lib-dynload/_ssl* $packages/grpc/_cython/*.so |
    grep -o '/lib[^ :]*\\.so[^ :]* ' | sort -u | sed 's|^|/usr|')
mkdir -p /tmp/tree/usr/bin /tmp/tree/tmp /tmp/tree/run /tmp/tree/var /tmp/tree/etc
tar -ch --exclude='_yaml*' /usr/bin/python3 /usr/bin/busybox /usr/lib/python3.11 $packages/grpc $packages/yaml \
    $packages/six.py $libraries | tar -xC /tmp/tree
cd /tmp/tree
ln -s usr/bin bin; ln -s usr/lib lib; ln -s usr/lib64 lib64; ln -s ../run var/run; chmod 1777 tmp
for name in $(busybox --list); do [ -e usr/bin/$name ] || ln -s busybox usr/bin/$name; done
tar -cf /tmp/layer.tar .
"""


def _tools_layer():
    def build(folder):
        folder.mkdir()
        with throwaway_root() as root:
            chroot(root, TOOLS_LAYER)
            shutil.copy(root / "tmp/layer.tar", folder)

    return (cached("image-layer", (NODE_PACKAGES, TOOLS_LAYER), build) / "layer.tar").read_bytes()


def _programs_layer():
    tree = STATE / "programs"
    shutil.copytree(SOURCE / "guest", tree / "opt/lab/guest")
    for name in ("address", "token", "ca.crt"):
        write(tree / "opt/lab/access" / name, (STATE / "access" / name).read_bytes())
    files = {f"usr/bin/{name}": launcher("pod", "start", *entry) for name, entry in PROGRAMS.items()}
    files.update({f"usr/bin/{name}": f"#!/bin/sh\n{code}\n" for name, code in SHELL_PROGRAMS.items()})
    write_files(tree, files)
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.add(tree, ".")
    return data.getvalue()


def _store(kind, content):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    write(REGISTRY / "blobs" / digest, data)
    return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(data)}


def publish():
    """Fill the registry's folder: blobs/DIGEST, and tags/NAME:TAG with a manifest's digest."""
    layers = [_store("layer.v1.tar", layer) for layer in (_tools_layer(), _programs_layer())]
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
    for name, tags in TAGS.items():
        short = name.rpartition("/")[2]
        for tag in tags:
            env = [f"PATH={PATH}", f"IMAGE_NAME={name}", f"IMAGE_TAG={tag}"]
            if short in ("k8s-device-plugin", "k8s-mig-manager"):
                env.append("NVIDIA_VISIBLE_DEVICES=all")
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

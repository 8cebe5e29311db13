# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The one table of package families. Facts, blacklist and purge all read it."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Iterable

DRIVER = "driver"  # with Fabric Manager and its companions, which must match the driver's version
TOOLKIT = "toolkit"  # the container toolkit
KERNEL = "kernel"
PLATFORM = "platform"  # DGX OS, Jetson, GPUDirect Storage, vendor stacks
REPOSITORY = "repository"  # apt sources, keys and pins
CUDA_META = "cuda-meta"  # empty packages that tie the CUDA toolkit to a driver
CUDA_TOOLKIT = "cuda-toolkit"
TOOL = "tool"  # software that uses the driver
UNKNOWN = "unknown"  # looks like NVIDIA's, but is in no family
GPU_STACK = (KERNEL, DRIVER, TOOLKIT)


@dataclass(frozen=True)
class Family:
    name: str
    kind: str
    patterns: tuple[str, ...]  # each matches a whole package name


_BRANCH = r"(-\d{3,4})?(-server)?(-open)?"
_DEBIAN = r"(-tesla(-\d{3})?|-legacy-\d{3}xx)?"
_ABI = r"\d+\.\d+[.-].*"

# The first match wins, so near twins of the driver's names come before it.
FAMILIES = (
    Family(
        "repository",
        REPOSITORY,
        (r"nvidia-driver-(pinning|local-repo)-.*", r"cuda-(keyring|repo-.*)", r"nvidia-(.*-)?repo(-.*)?"),
    ),
    Family("jetson", PLATFORM, (r"nvidia-(l4t|jetpack|jetson)(-.*)?",)),
    Family("gpudirect-storage", PLATFORM, (r"linux-modules-nvidia-fs(-.*)?", r"nvidia-(fs|gds)(-.*)?")),
    Family(
        "dgx",
        PLATFORM,
        (
            r"dgx-.*",
            r"nvidia-(system|mlnx|spark|disable)-.*",
            r"nvidia-(peermem|mstflint|ib-umad)-loader",
            r"nvidia-(ipmisol|conf-cachefilesd|acs-disable|kernel-defaults|motd|crashdump)",
        ),
    ),
    Family("vendor-stack", PLATFORM, (r"lambda-stack-.*",)),
    Family("distribution-firmware", PLATFORM, (r"(linux-)?firmware-nvidia-(graphics|tegra)",)),
    Family(
        "precompiled",
        DRIVER,
        (r"linux-modules-nvidia-\d{3,4}(-.*)?", r"linux-objects-nvidia-\d{3,4}(-.*)?", r"linux-signatures-nvidia-.*"),
    ),
    Family(
        "kernel",
        KERNEL,
        (
            r"linux-(image|headers|modules|tools|cloud-tools|buildinfo|kbuild|signed|main-modules)(-.*)?",
            r"linux-(generic|virtual|lowlatency|nvidia|oem|hwe|aws|azure|gcp|gke|oracle|ibm|kvm)(-.*)?",
        ),
    ),
    Family(
        "container-toolkit",
        TOOLKIT,
        (
            r"nvidia-container-(toolkit|runtime)(-base|-hook|-operator-extensions)?",
            r"libnvidia-container(\d+|-tools|-dev)(-dbg)?",
            r"nvidia-docker2?",
        ),
    ),
    Family(
        "fabric",
        DRIVER,
        (
            r"nvidia-(fabric-?manager(-dev)?|imex)" + _BRANCH,
            r"cuda-drivers-fabricmanager" + _BRANCH,
            r"libnvidia-nscq" + _BRANCH,
            r"libnvsdm" + _BRANCH,
            r"nvlink5" + _BRANCH,
            r"nvlsm",
        ),
    ),
    Family(
        "accessories",  # their versions may differ from the driver's on a healthy host
        DRIVER,
        (
            r"nvidia-firmware" + _BRANCH + r"(-\d+(\.\d+)+)?",
            r"nvidia-(modprobe|persistenced|prime|xconfig|powerd|installer-cleanup|support|kernel-common)",
            rf"nvidia-settings{_DEBIAN}",
            rf"nvidia{_DEBIAN}-legacy-check",
            r"libnvidia-egl-(wayland|gbm|xcb|xlib)\d*",
            rf"firmware-nvidia{_DEBIAN}-gsp(-[\d.]+)?",
            r"glx-alternative-nvidia",
            r"glx-diversions",  # makes room for NVIDIA's GL, and depends on nvidia-installer-cleanup
        ),
    ),
    Family("vgpu-guest", DRIVER, (r"nvidia-linux-grid(-.*)?",)),
    Family(
        "ubuntu-and-cuda-repository",
        DRIVER,
        (
            r"nvidia-(driver|dkms|open|headless(-no-dkms)?|kernel-(source|common|open)|(compute-)?utils)" + _BRANCH,
            r"libnvidia-(compute|gl|common|extra|cfg1|fbc1|ifr1|decode|encode|gpucomp)" + _BRANCH,
            r"xserver-xorg-video-nvidia" + _BRANCH,
            r"cuda-drivers" + _BRANCH,
        ),
    ),
    Family(
        "debian",
        DRIVER,
        (
            rf"nvidia{_DEBIAN}-(driver(-bin|-libs(-nonglvnd)?|-cuda|-full)?|smi|alternative|suspend-common)",
            rf"nvidia(-open)?{_DEBIAN}-kernel(-open)?-(dkms|source|support|{_ABI})",
            rf"nvidia{_DEBIAN}-(vdpau-driver|(nonglvnd-)?(vulkan|egl|opencl)-(icd|common)|cuda-mps)",
            rf"libnvidia{_DEBIAN}-(ml|cfg|api|allocator|encode|fbc|ifr|ngx|nvvm|opticalflow|ptxjitcompiler)\d+",
            rf"libnvidia{_DEBIAN}-(cuda|cudadebugger|nvcuvid|nvoptix|sandboxutils)\d*",
            rf"libnvidia{_DEBIAN}-(e?glcore|glvkspirv|rtcore|cbl|compiler|gpucomp|pkcs11(-openssl3)?)",
            r"libnvidia-(present|tileiras|vksc-core|nvvm70)\d*",
            r"libcuda1" + _BRANCH,
            r"libcudadebugger1",
            r"libnvcuvid1",
            r"libnvoptix1",
            rf"lib(glx|egl|gles)-nvidia{_DEBIAN}-?\d",
            rf"libgl1-nvidia{_DEBIAN}(-glvnd)?-glx",
            rf"xserver-xorg-video-nvidia{_DEBIAN}",
        ),
    ),
    Family("cuda-meta", CUDA_META, (r"cuda(-\d+-\d+)?", r"cuda-(runtime|demo-suite)-\d+-\d+")),
    Family(
        "cuda-toolkit",
        CUDA_TOOLKIT,
        (
            r"cuda-.*",
            r"nvidia-(cuda-.*|cudnn|profiler|visual-profiler|opencl-dev|openjdk-.*)",
            r"libnvidia-ml-dev",
            r"libcudart.*",
        ),
    ),
    Family(
        "tool",
        TOOL,
        (
            r"datacenter-gpu-manager.*",
            r"nvidia-(detect|driver-assistant|vaapi-driver|mig-manager)",
            r"libxnvctrl.*",
            r"python3-.*-cuda",
        ),
    ),
)

# Wider than the families, so that a package which a later driver adds is covered too.
_BROAD_BLACKLIST = ("nvidia-.*", "libnvidia-.*", "cuda-.*", "xserver-xorg-video-nvidia-.*")

# Cheap enough to run on every package of a host. Each family's names, and any other of NVIDIA's, have one of these.
is_candidate = re.compile(
    r"nvidia|cuda|nvlink|nvlsm|libnv(sdm|cuvid|optix)|xnvctrl|^(linux-|glx-|dgx-|lambda-stack|datacenter-gpu)"
).search


@functools.lru_cache(maxsize=None)
def family_of(name: str) -> Family | None:
    name = name.partition(":")[0]
    if not is_candidate(name):
        return None
    return next((family for family in FAMILIES if any(_matches(p, name) for p in family.patterns)), None)


def classify(name: str) -> str | None:
    """The kind of a package, or None for one that has nothing to do with NVIDIA or the kernel."""
    family = family_of(name)
    if family:
        return family.kind
    return UNKNOWN if "nvidia" in name else None


def is_precompiled(name: str) -> bool:
    """Whether this is one of Ubuntu's ready-built kernel modules, whose version is the kernel's."""
    return _family_name(name) == "precompiled"


def precompiled_for(name: str) -> str | None:
    """The one kernel that such a module is for. Its metapackage has none."""
    release = re.search(r"\d+\.\d+\.\d+-\d+-[a-z].*$", name) if is_precompiled(name) else None
    return release[0] if release else None


def is_vgpu_guest(name: str) -> bool:
    return _family_name(name) == "vgpu-guest"


def is_accessory(name: str) -> bool:
    """Whether this part of the driver may have a version of its own."""
    return _family_name(name) == "accessories"


def is_driver_proper(name: str) -> bool:
    """Whether this package by itself means that the host has a packaged driver."""
    return classify(name) == DRIVER and _family_name(name) not in ("accessories", "fabric")


def blacklist_patterns() -> list[str]:
    """Patterns for unattended-upgrades that cover every driver and toolkit package by its own name."""
    covered = ("nvidia-", "libnvidia-", "cuda-")
    own = [
        f"{pattern}$"
        for family in FAMILIES
        if family.kind in (DRIVER, TOOLKIT)
        for pattern in family.patterns
        if not f"{_stem(pattern)}-".startswith(covered)
    ]
    return [*_BROAD_BLACKLIST, *own]


def kernel_patterns() -> list[str]:
    """Patterns for unattended-upgrades that keep the kernel where it is."""
    return [f"{pattern}$" for family in FAMILIES if family.kind == KERNEL for pattern in family.patterns]


def _family_name(name: str) -> str | None:
    family = family_of(name)
    return family.name if family else None


@functools.lru_cache(maxsize=None)
def _stem(pattern: str) -> str:
    """The plain text with which every match starts."""
    return pattern[: len(pattern) - len(pattern.lstrip("abcdefghijklmnopqrstuvwxyz0123456789-"))].rstrip("-")


def _matches(pattern: str, name: str) -> bool:
    # Compiling every pattern would cost more than reading the whole database.
    return name.startswith(_stem(pattern)[:-1]) and re.fullmatch(pattern, name) is not None


def uses_dkms(keys: Iterable[str]) -> bool:
    """Whether one of these packages has DKMS build the driver's modules."""
    return any("-dkms" in key and "-no-dkms" not in key and classify(key) == DRIVER for key in keys)

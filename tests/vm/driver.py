"""The guest's driver: the tiny module that DKMS builds, an nvidia-smi that needs it, and ways to break both."""

from dataclasses import replace

from lab.packages import HOST_DRIVER as VERSION
from support import boot_host

# Outside the packages, so that a fault outlives a purge and a restore.
_BUILD_FAULT = "/etc/build-fault.mk"
_LOAD_FAULT = "/etc/modprobe.d/load-fault.conf"

# Without type information, which takes longer than the module.
_MAKE = f'MAKE[0]="make -C $kernel_source_dir M=$dkms_tree/nvidia/{VERSION}/build CONFIG_DEBUG_INFO_BTF_MODULES="\n'
_SMI = """#!/bin/sh
library=$(readlink /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1)
if ! loaded=$(cat /sys/module/nvidia/version 2>/dev/null); then
    echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    exit 9
elif [ "libnvidia-ml.so.$loaded" != "$library" ]; then
    echo "Failed to initialize NVML: Driver/library version mismatch"
    exit 18
elif [ "$1" = -L ]; then
    echo "GPU 0: Stand-in (UUID: GPU-00000000-0000-0000-0000-000000000000)"
else
    echo "Driver Version: $loaded"
fi
"""


def packages():
    source, dkms, utils = boot_host.driver(VERSION)
    kbuild, settings = (f"/usr/src/nvidia-{VERSION}/{name}" for name in ("Kbuild", "dkms.conf"))
    tools = {"/usr/bin/nvidia-smi": _SMI, "/usr/lib/modules-load.d/nvidia.conf": "nvidia\n"}
    return [
        replace(source, files={**source.files, kbuild: f"{source.files[kbuild]}-include {_BUILD_FAULT}\n"}),
        replace(dkms, files={settings: dkms.files[settings] + _MAKE}),
        replace(utils, files={**utils.files, **tools}),
    ]


def break_build(guest, kernel, under="/"):
    """The compiler fails for that kernel, in build folders whose path begins with `under`."""
    condition = f"$(and $(filter {kernel},$(KERNELRELEASE)),$(filter {under}%,$(M)))"
    guest.write(_BUILD_FAULT, f"ccflags-y += $(if {condition},-include dropped-by-this-kernel.h)\n")


def break_loading(guest, kernel):
    """The module is built and has the right version, but that kernel doesn't load it."""
    guest.write(_LOAD_FAULT, f'install nvidia [ "$(uname -r)" != {kernel} ] && modprobe --ignore-install nvidia\n')

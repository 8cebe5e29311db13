"""NVIDIA's .run installer, and the nvidia-uninstall that it leaves."""

import os
import shutil
from pathlib import Path

from . import LIBRARIES, get, launcher, modules, put, put_library

LOG = "/var/lib/nvidia/log"
MODULE_FOLDER = "kernel/drivers/video"
NEEDS_SILENT = "ERROR: There is no terminal to ask questions on; use --silent."


def install(version, *arguments):
    if "--uninstall" in arguments:
        return uninstall(*arguments)
    if "--check" in arguments:
        return print("check sums and md5 sums are ok")
    if not {"-s", "--silent"} & set(arguments):
        return NEEDS_SILENT
    if not Path("/lib/modules", modules.RELEASE, "build").exists():
        return "ERROR: Unable to find the kernel source tree for the currently running kernel."
    if os.path.exists("/sys/module/nouveau"):
        return "ERROR: The Nouveau kernel driver is currently in use by your system."
    if os.path.exists(LOG):
        uninstall("--silent")
    files = {
        "/usr/bin/nvidia-smi": launcher("smi", "main"),
        "/usr/bin/nvidia-installer": launcher("runfile", "install", version),
        "/usr/bin/nvidia-uninstall": launcher("runfile", "uninstall"),
    }
    for path, text in files.items():
        put(path, text)
    put_library("", version)
    library, link = (f"{LIBRARIES}/libnvidia-ml.so.{end}" for end in (version, 1))
    modules.install(version, MODULE_FOLDER)
    # The real uninstaller leaves this file, too.
    put("/etc/modprobe.d/nvidia-installer-disable-nouveau.conf", "blacklist nouveau\noptions nouveau modeset=0\n")
    entries = "".join(f"1: {path}\n" for path in (*files, library)) + f"0: {link}\nlibnvidia-ml.so.{version}\n"
    put(LOG, f"{version}\nNVIDIA Accelerated Graphics Driver for Linux-x86_64\n{entries}")
    return put("/var/log/nvidia-installer.log", f"Installation of the driver (version: {version}) is now complete.\n")


def uninstall(*arguments):
    if not {"-s", "--silent"} & set(arguments):
        return NEEDS_SILENT
    for line in get(LOG).splitlines():
        if line.startswith(("0: ", "1: ")):
            Path(line[3:]).unlink(missing_ok=True)
    modules.remove(MODULE_FOLDER)
    return shutil.rmtree(os.path.dirname(LOG))

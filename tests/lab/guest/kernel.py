"""The kernel's side of the GPUs: what /proc and /sys show, and which module is loaded."""

import contextlib
import glob
import importlib
import json
import os
import re
import shutil
import stat
import subprocess
import uuid
from pathlib import Path

from . import (
    CONTROL_DEVICES,
    FABRIC,
    GPU_STATE,
    HARDWARE,
    NVML_CONFIG,
    get,
    launcher,
    modules,
    put,
    read_state,
    write_state,
)

PCI = Path("/sys/bus/pci")
MODULES = Path("/sys/module")
LOADED_WITH_NVIDIA = ("nvidia", "nvidia_uvm", "nvidia_modeset")
# The kubelet insists on these values. Plain files keep it from changing the machine's own.
KUBELET_SYSCTLS = {"vm/overcommit_memory": "1", "kernel/panic": "10", "kernel/panic_on_oops": "1"}


def main(action, *arguments):
    return globals()[action.replace("-", "_")](*arguments)


def _mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def _cover_kernel_files():
    if not MODULES.exists():  # the container's /sys is a tmpfs with a few folders of the real one
        _mount("-o", "remount,bind,rw", "/sys")
        MODULES.mkdir()
    for folder in (PCI, MODULES, "/proc/driver"):
        _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for name, value in KUBELET_SYSCTLS.items():
        put(f"/run/sysctl/{name}", value)
        _mount("--bind", f"/run/sysctl/{name}", f"/proc/sys/{name}")
    put("/run/sysctl/cmdline", "root=/dev/vda1 ro quiet\n")  # the machine's may forbid modules
    _mount("--bind", "/run/sysctl/cmdline", "/proc/cmdline")
    put(f"{GPU_STATE}/modules", "")
    if os.path.exists("/proc/modules"):  # a kernel without module support has no such file to cover
        _mount("--bind", f"{GPU_STATE}/modules", "/proc/modules")
    put(f"{MODULES}/firmware_class/parameters/path", "")
    Path("/dev/kmsg").unlink(missing_ok=True)
    os.symlink("/dev/null", "/dev/kmsg")


def _add_pci_device(address, device, kind, vendor="0x10de"):
    values = {"vendor": vendor, "device": device, "class": kind, "revision": "0xa1", "numa_node": "0", "irq": "0"}
    for name, value in {**values, "subsystem_vendor": "0x10de", "subsystem_device": "0x1851"}.items():
        put(f"{PCI}/devices/{address}/{name}", f"{value}\n")
    put(f"{PCI}/devices/{address}/resource", "")
    (PCI / "devices" / address / "config").write_bytes(bytes(64))


def _choose_kernel():
    """The newest, as a plain boot loader would. It shows in /proc, but `uname` and the kubelet see the machine's."""
    releases = [path.name.removeprefix("initrd.img-") for path in Path("/boot").glob("initrd.img-*")]
    newest = max(releases, key=lambda release: [int(number) for number in re.findall(r"\d+", release)])
    if newest != modules.RELEASE:
        put("/run/sysctl/kernel/osrelease", f"{newest}\n")
        _mount("--bind", "/run/sysctl/kernel/osrelease", modules.OSRELEASE)
        importlib.reload(modules)


def boot():
    _cover_kernel_files()
    _choose_kernel()
    hardware = json.loads(get(HARDWARE))
    gpus = []
    for index in range(hardware["gpus"]):
        identity = uuid.uuid5(uuid.NAMESPACE_DNS, f"{os.uname().nodename}.{index}")
        gpus.append({"address": f"0000:{0x17 + 0x10 * index:02x}:00.0", "uuid": f"GPU-{identity}", "mig": None})
        _add_pci_device(gpus[-1]["address"], hardware["device"], "0x030200")
    for index in range(hardware["nvswitches"]):
        _add_pci_device(f"0000:{0xC1 + index:02x}:00.0", "0x22a3", "0x068000")
    if hardware.get("infiniband"):
        _add_pci_device("0000:e1:00.0", "0x1021", "0x020700", vendor="0x15b3")
    write_state({**hardware, "gpus": gpus, "version": None, "kernel": modules.RELEASE})
    # The initramfs comes first, so a blacklist that it doesn't hold comes too late.
    if not _blocks(modules.initramfs_settings(), "nouveau"):
        _attach("nouveau")
    elif modules.on_disk() and not _blocks(_settings(), "nvidia"):
        modprobe("nvidia")
    elif not _blocks(_settings(), "nouveau"):
        _attach("nouveau")
    for path in Path("/etc/modules-load.d").glob("*.conf"):
        for name in re.findall(r"^\w+", get(path), re.M):
            modprobe(name)


def _settings():
    return "\n".join(path.read_text() for path in modules.modprobe_files())


def _blocks(settings, name):
    return re.search(rf"^blacklist\s+{name}\s*$", settings, re.M)


def _attach(name, version=""):
    for file, value in {"initstate": "live", "refcnt": "0", "coresize": "16384", "version": version}.items():
        if value:
            put(f"{MODULES}/{name}/{file}", f"{value}\n")
    if name in ("nvidia", "nouveau"):
        (PCI / "drivers" / name).mkdir(parents=True, exist_ok=True)
        for gpu in read_state()["gpus"]:
            (PCI / "devices" / gpu["address"] / "driver").symlink_to(f"../../drivers/{name}")
    _list_modules()


def _list_modules():
    names = sorted(path.parent.name for path in MODULES.glob("*/initstate"))
    Path(GPU_STATE, "modules").write_text("".join(f"{name} 16384 0 - Live 0x0000000000000000\n" for name in names))


def _nvml_config(state, version):
    """For the mock NVML."""
    major, minor = map(int, state["compute"].split("."))
    model = {
        "name": state["model"],
        "architecture": "hopper" if major == 9 else "ada_lovelace",
        "compute_capability": {"major": major, "minor": minor},
        "memory": {"total_bytes": state["memory"] << 20},
        "pci": {"device_id": int(state["device"], 16) << 16 | 0x10DE},
    }
    gpus = [
        {"index": index, "minor_number": index, "uuid": gpu["uuid"], "pci": {"bus_id": gpu["address"]}}
        for index, gpu in enumerate(state["gpus"])
    ]
    system = {"driver_version": version, "cuda_version_major": 12, "cuda_version_minor": 8}
    return json.dumps({"version": "1.0", "system": system, "device_defaults": model, "devices": gpus})


def _make_device_nodes(state):
    for path in (*CONTROL_DEVICES, *(f"/dev/nvidia{index}" for index in range(len(state["gpus"])))):
        Path(path).unlink(missing_ok=True)
        # The number of /dev/null: NVIDIA's own would reach a GPU of the machine.
        os.mknod(path, stat.S_IFCHR, os.makedev(1, 3))
        os.chmod(path, 0o666)


def _in_use():
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):  # closed meanwhile
            if os.readlink(link).startswith("/dev/nvidia"):
                return True
    return False


def load(version, *options):
    if (MODULES / "nouveau").exists():
        return "modprobe: ERROR: could not insert 'nvidia': No such device"
    state = read_state()
    if state["version"]:
        return None
    for name in LOADED_WITH_NVIDIA:
        _attach(name, version)
    banner = f"NVRM version: NVIDIA UNIX {os.uname().machine} Kernel Module  {version}  Mon Jun  2 10:11:12 UTC 2025"
    put("/proc/driver/nvidia/version", f"{banner}\nGCC version:  gcc version 12.2.0 (Debian 12.2.0-14) \n")
    settings = (option.removeprefix("NVreg_").replace("=", ": ", 1) for option in options)
    put("/proc/driver/nvidia/params", "".join(f"{line}\n" for line in settings))
    for gpu in state["gpus"]:
        details = f"Model: \t\t {state['model']}\nGPU UUID: \t {gpu['uuid']}\nBus Location: \t {gpu['address']}\n"
        put(f"/proc/driver/nvidia/gpus/{gpu['address']}/information", details)
    _make_device_nodes(state)
    put(NVML_CONFIG, _nvml_config(state, version))
    return write_state({**state, "version": version})


def unload():
    state = read_state()
    if not state["version"]:
        return None
    if _in_use():
        return "rmmod: ERROR: Module nvidia is in use"
    for path in (*glob.glob("/dev/nvidia*"), FABRIC):
        Path(path).unlink(missing_ok=True)
    for path in ("/proc/driver/nvidia", *MODULES.glob("nvidia*")):
        shutil.rmtree(path)
    for link in PCI.glob("devices/*/driver"):
        link.unlink()
    _list_modules()
    return write_state({**state, "version": None, "gpus": [{**gpu, "mig": None} for gpu in state["gpus"]]})


def modprobe(*arguments):
    flags = {word for word in arguments if word.startswith("-")}
    names = [word.replace("-", "_") for word in arguments if word not in flags and "=" not in word]
    if flags - {"-r", "--remove", "-a", "-q", "-v"}:  # a question, which the real program can answer
        os.execv("/sbin/modprobe", ["modprobe", *arguments])
    if flags & {"-r", "--remove"}:
        return rmmod(*names)
    for name in names:
        if name.startswith("nvidia") and (version := modules.on_disk()):
            options = " ".join(re.findall(r"^options\s+nvidia\s+(.*)", _settings(), re.M)).split()
            if error := load(version, *options):
                return error
        elif not any(Path("/lib/modules", modules.RELEASE).rglob(f"{name}.ko")):
            return f"modprobe: FATAL: Module {name} not found in directory /lib/modules/{modules.RELEASE}"
        if not (MODULES / name).exists():
            _attach(name)
    return None


def rmmod(*names):
    if "nouveau" in names:
        return "rmmod: ERROR: Module nouveau is in use"
    return unload() if "nvidia" in names else None


def lsmod():
    print("Module                  Size  Used by")
    for line in get(f"{GPU_STATE}/modules").splitlines():
        print(f"{line.split()[0]:<22} 16384  0")


def check_fabric(version):
    if (loaded := read_state()["version"]) != version:
        return (
            f"fabric manager NVIDIA GPU driver interface version {version} don't match with driver version {loaded}. "
            "Please update with matching NVIDIA driver package."
        )
    return None


def follow_debian_packages():
    """After dpkg: Debian's real nvidia-smi needs a GPU and its module a kernel tree, so both get stand-ins."""
    if os.path.exists(smi := "/usr/lib/nvidia/current/nvidia-smi"):
        put(smi, launcher("smi", "main"))
    versions = [path.parent.name.rpartition("-")[2] for path in Path("/usr/src").glob("nvidia-current-*/dkms.conf")]
    if versions and modules.on_disk() != versions[0]:
        modules.install(versions[0], "updates/dkms", stem="nvidia-current")
    elif not versions and any(Path("/lib/modules").rglob("nvidia-current.ko")):
        modules.remove("updates/dkms")

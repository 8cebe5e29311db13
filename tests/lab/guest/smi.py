"""nvidia-smi, and the part of NVML that the other stand-ins use."""

import glob
import os
import sys
from itertools import pairwise

from . import FABRIC, LIBRARIES, get, read_state, write_state

SONAME = f"{LIBRARIES}/libnvidia-ml.so.1"


class NvmlError(Exception):
    """Its arguments are nvidia-smi's exit code and message."""


def library(root=""):
    """The path of libnvidia-ml.so.VERSION under root, or None."""
    link = root + SONAME
    if os.path.islink(link) and os.path.exists(link):
        return os.path.realpath(link)
    return max(glob.glob(f"{root}{LIBRARIES}/libnvidia-ml.so.*.*"), default=None)


def initialise(root=""):
    path, state = library(root), read_state()
    if not path:
        raise NvmlError(
            12,
            "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system. "
            "Please make sure that the NVIDIA Display Driver is properly installed and present in your system.",
        )
    if not state.get("version"):
        raise NvmlError(
            9,
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
            "Make sure that the latest NVIDIA driver is installed and running.",
        )
    version = path.rpartition(".so.")[2]
    if version != state["version"]:
        prefix = ".".join(version.split(".")[:2])
        mismatch = "Failed to initialize NVML: Driver/library version mismatch"
        raise NvmlError(18, f"{mismatch}\nNVML library version: {prefix}")
    if not state["gpus"]:
        raise NvmlError(6, "No devices were found")
    return state


def slices(gpu):
    """The (profile, UUID) of each MIG device."""
    return [(profile, f"MIG-{gpu['uuid'][4:-2]}{index:02x}") for index, profile in enumerate(gpu["mig"] or [])]


def _visible(state):
    """A container that was given the driver sees the GPUs whose device nodes it has."""
    allowed = os.environ.get("NVIDIA_VISIBLE_DEVICES", "")
    for index, gpu in enumerate(state["gpus"]):
        if os.path.exists(f"/dev/nvidia{index}") or not os.path.exists("/dev/nvidiactl"):
            yield gpu, [device for device in slices(gpu) if "MIG-" not in allowed or device[1] in allowed]


def _query(state, fields, style):
    rows = []
    for index, (gpu, _) in enumerate(_visible(state)):
        mig = ("Disabled" if gpu["mig"] is None else "Enabled") if state["mig_capable"] else "[N/A]"
        known = {
            "index": str(index),
            "count": str(len(state["gpus"])),
            "driver_version": state["version"],
            "memory.total": str(state["memory"]) + ("" if "nounits" in style else " MiB"),
            "compute_cap": state["compute"],
            "persistence_mode": "Enabled",
            **dict.fromkeys(("name", "gpu_name"), state["model"]),
            **dict.fromkeys(("uuid", "gpu_uuid"), gpu["uuid"]),
            **dict.fromkeys(("pci.bus_id", "gpu_bus_id"), f"0000{gpu['address'].upper()}"),
            **dict.fromkeys(("mig.mode.current", "mig.mode.pending"), mig),
            "pci.device_id": f"0x{state['device'][2:].upper()}10DE",
        }
        if unknown := [name for name in fields if name not in known]:
            raise NvmlError(2, f'Field "{unknown[0]}" is not a valid field to query.')
        rows.append([known[name] for name in fields])
    return rows


def _in_fabric(state):
    """From Hopper on, a GPU joins the fabric when Fabric Manager runs."""
    return state["nvswitches"] and float(state["compute"]) >= 9


def _is_managed():
    """Where the hypervisor runs the switches, the guest's Fabric Manager finds nothing to do."""
    return os.path.exists(FABRIC) or "NV_WARN_NOTHING_TO_DO" in get("/var/log/fabricmanager.log")


def _report(state):
    """`-q` of healthy GPUs, in the sections that concern their health."""

    def lines(tree, depth):
        for key, value in tree.items():
            if isinstance(value, dict):
                yield "    " * depth + key
                yield from lines(value, depth + 1)
            else:
                yield f"{'    ' * depth + key:<42}: {value}"

    joined = {"State": "Completed", "Status": "Success"} if _is_managed() else {"State": "In Progress"}
    counts = {f"{memory} {kind}": 0 for memory in ("SRAM", "DRAM") for kind in ("Correctable", "Uncorrectable")}
    slowdown = dict.fromkeys(("HW Slowdown", "    HW Thermal Slowdown", "    HW Power Brake Slowdown"), "Not Active")
    rows = _query(state, ("pci.bus_id", "uuid", "mig.mode.current"), "")
    report = {"Driver Version": state["version"], "Attached GPUs": len(rows)}
    for index, (bus, uuid, mig) in enumerate(rows):
        report[f"GPU {bus}"] = {
            "Product Name": state["model"],
            "MIG Mode": dict.fromkeys(("Current", "Pending"), mig.strip("[]")),
            "Serial Number": 1650000000000 + index,
            "GPU UUID": uuid,
            **({"GPU Recovery Action": "None"} if int(state["version"].partition(".")[0]) >= 570 else {}),
            "Clocks Event Reasons": slowdown,
            "ECC Errors": {"Volatile": counts, "Aggregate": counts},
            "Remapped Rows": {
                "Correctable Error": 0,
                "Uncorrectable Error": 0,
                "Pending": "No",
                "Remapping Failure Occurred": "No",
            },
            "Fabric": {"State": "N/A", "Status": "N/A", **(joined if _in_fabric(state) else {})},
        }
    return "\n".join(("==============NVSMI LOG==============", "", *lines(report, 0)))


def _links(state):
    for index, (gpu, _) in enumerate(_visible(state)):
        yield f"GPU {index}: {state['model']} (UUID: {gpu['uuid']})"
        if gpu["mig"] is not None:
            yield "Nvlink queries are not supported for Devices in MIG mode"
        elif state["nvswitches"]:
            yield from (f"\t Link {link}: 26.562 GB/s" for link in range(18))
        else:
            yield "NVML: Unable to retrieve Nvlink information as all links are inActive"


def _processes(state, fields):
    """A process uses the first GPU if it holds /dev/nvidia0 open."""
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        if os.path.realpath(link) == "/dev/nvidia0":
            pid = link.split("/")[2]
            name = os.path.realpath(f"/proc/{pid}/exe")
            known = {"pid": pid, "name": name, "process_name": name, "gpu_uuid": state["gpus"][0]["uuid"]}
            yield [known.get(field, "[N/A]") for field in fields]


def _answer(state, arguments):
    if not list(_visible(state)):
        raise NvmlError(6, "No devices were found")
    options = dict(word.split("=", 1) for word in arguments if "=" in word)
    after = dict(pairwise(arguments))
    style = options.get("--format", "")
    if query := options.get("--query-gpu") or options.get("--query-compute-apps"):
        fields = query.split(",")
        rows = _query(state, fields, style) if "--query-gpu" in options else list(_processes(state, fields))
        for row in rows if "noheader" in style else [fields, *rows]:
            print(", ".join(row))
    elif {"-q", "--query"} & set(arguments):
        print(_report(state))
    elif after.get("nvlink") in ("-s", "--status"):
        print("\n".join(_links(state)))
    elif "-mig" in after or "-cgi" in after:
        layout = after["-cgi"].split(",") if "-cgi" in after else [] if after["-mig"] == "1" else None
        state["gpus"][int(after["-i"])]["mig"] = layout
        write_state(state)
    else:
        if not {"-L", "--list-gpus"} & set(arguments):
            print(f"| NVIDIA-SMI {state['version']}     Driver Version: {state['version']}     CUDA Version: 12.8 |")
        for index, (gpu, devices) in enumerate(_visible(state)):
            print(f"GPU {index}: {state['model']} (UUID: {gpu['uuid']})")
            for number, (profile, uuid) in enumerate(devices):
                print(f"  MIG {profile:<11} Device {number:2}: (UUID: {uuid})")


def vector_add():
    """CUDA's sample. A context also needs nvidia-uvm, and the fabric on a machine with NVSwitches."""
    try:
        state = initialise()
    except NvmlError:
        reason = "CUDA driver version is insufficient for CUDA runtime version"
    else:
        faults = {
            "no CUDA-capable device is detected": not list(_visible(state)),
            "unknown error": not os.path.exists("/dev/nvidia-uvm"),
            "system not yet initialized": state["nvswitches"] and not os.path.exists(FABRIC),
        }
        reason = next((text for text, present in faults.items() if present), None)
    return f"Failed to allocate device vector A (error code {reason})!" if reason else print("Test PASSED")


def main(*arguments):
    try:
        _answer(
            initialise(sys.argv[0].removesuffix("/usr/bin/nvidia-smi") if "/run/" in sys.argv[0] else ""), arguments
        )
    except NvmlError as error:
        print(error.args[1])
        return error.args[0]
    return 0

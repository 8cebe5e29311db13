"""What nvidia-smi, the kernel's log and the host's settings say about the GPUs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import driver, health, logs, smi
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.facts import gather
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.health import Health
from lab.guest import smi as stand_in
from support.host_tree import LIBRARIES

ADDRESS, BUS = "0000:4b:00.0", "00000000:4B:00.0"
OPERATORS = "/run/nvidia/driver"
VOLTA = {
    "Clocks Throttle Reasons": {"Idle": "Active", "HW Slowdown": "Not Active"},
    "ECC Errors": {
        "Volatile": {"Single Bit": {"Total": 7}, "Double Bit": {"Device Memory": 2, "Total": 2}},
        "Aggregate": {"Double Bit": {"Device Memory": 5, "Total": 5}},
    },
    "Retired Pages": {"Single Bit ECC": 1, "Double Bit ECC": 2, "Pending Page Blacklist": "Yes"},
    "Remapped Rows": "N/A",
}
AMPERE = {
    "MIG Device": {"ECC Errors": {"Volatile": {"SRAM Uncorrectable": 9}}},
    "GPU Reset Status": {"Reset Required": "No", "Drain and Reset Recommended": "Yes"},
    "ECC Mode": {"Current": "Enabled", "Pending": "Enabled"},
    "ECC Errors": {"Volatile": {"SRAM Uncorrectable": 1, "DRAM Correctable": 30, "DRAM Uncorrectable": 2}},
    "Remapped Rows": {"Uncorrectable Error": 4, "Pending": "Yes", "Remapping Failure Occurred": "No"},
    "Fabric": {"State": "N/A", "Status": "N/A"},
}
BLACKWELL = {
    "GPU Recovery Action": "None",
    "Clocks Event Reasons": {"SW Power Cap": "Active", "HW Slowdown": "Active", "  HW Thermal Slowdown": "Active"},
    "Clocks Event Reasons Counters": {"HW Thermal Slowdown": "12 us"},
    "ECC Errors": {
        "Volatile": {"SRAM Uncorrectable Parity": 0, "SRAM Uncorrectable SEC-DED": 0, "DRAM Uncorrectable": 0},
        "Aggregate": {"SRAM Uncorrectable Parity": 5, "SRAM Threshold Exceeded": "Yes"},
        "Aggregate Uncorrectable SRAM Sources": {"SRAM L2": 5},
        "Channel Repair Pending": "No",
        "TPC Repair Pending": "Yes",
    },
    "Fabric": {
        "State": "Completed",
        "Status": "Success",
        "Health": {"Bandwidth": "Degraded", "Route Unhealthy": "False"},
    },
}


def printed(tree, depth=0, width=42):
    lines = []
    for key, value in tree.items():
        start = "    " * depth + key
        lines += (
            [start, printed(value, depth + 1, width)] if isinstance(value, dict) else [f"{start:{width}} : {value}"]
        )
    return "\n".join(lines)


def health_from(tree):
    (report,) = health.parse_report(printed({"Attached GPUs": 1, f"GPU {BUS}": tree})).values()
    return health.health_of(report)


def test_a_gpu_that_retires_pages():
    assert health_from(VOLTA) == Health(2, 5, retired_pages=3, retirement_pending=True)


def test_a_gpu_that_remaps_rows_is_not_mixed_up_with_its_mig_devices():
    assert health_from(AMPERE) == Health(3, None, None, 4, True, False, recovery_action="Drain and Reset")


def test_a_gpu_in_a_fabric():
    assert health_from(BLACKWELL) == Health(
        *(0, 5, True),
        repair_pending=True,
        recovery_action="None",
        fabric_state="Completed",
        fabric_status="Success",
        fabric_faults=("Bandwidth: Degraded",),
        slowdown=("HW Slowdown", "HW Thermal Slowdown"),
    )


@pytest.mark.parametrize(
    ("tree", "action"),
    [
        ({"Fan Speed": "GPU requires reset"}, "Reset"),
        ({"GPU Reset Status": {"Reset Required": "No"}}, None),
        ({"GPU Recovery Action": "Unknown Error"}, None),
        ({"GPU Recovery Action": "Not Supported"}, None),
    ],
)
def test_only_a_clear_answer_counts_as_the_recovery_action(tree, action):
    assert health_from(tree) == Health(recovery_action=action)


@given(st.sets(st.sampled_from(sorted(BLACKWELL))))
def test_a_driver_that_lacks_a_section_loses_only_its_fields(lacking):
    whole, part = health_from(BLACKWELL), health_from({k: v for k, v in BLACKWELL.items() if k not in lacking})
    kept = {key: value for key, value in vars(part).items() if value not in (None, ())}
    assert kept.items() <= vars(whole).items()
    assert ("fabric_state" in kept, "repair_pending" in kept) == ("Fabric" not in lacking, "ECC Errors" not in lacking)


WORDS = st.from_regex(r"[A-Za-z][a-z ]{0,8}[a-z]", fullmatch=True)
TREES = st.dictionaries(
    WORDS, st.recursive(WORDS, lambda inner: st.dictionaries(WORDS, inner, max_size=3), max_leaves=6)
)


@given(TREES, st.integers(0, 60))
def test_every_value_is_found_under_its_path(tree, width):
    def flat(branch, above=""):
        for key, value in branch.items():
            yield from flat(value, f"{above}{key}/") if isinstance(value, dict) else [(above + key, value)]

    assert health.parse_report(printed({f"GPU {BUS}": tree}, width=width)) == {BUS: dict(flat(tree))}


def test_links_are_counted_for_the_gpus_that_tell():
    answers = {
        "some": "\t Link 0: 25 GB/s\n\t Link 1: <inactive>\n\t Link 2: 26.562 GB/s",
        "none": "NVML: Unable to retrieve NVLink information as all links are inActive",
        "mig": "Nvlink queries are not supported for Devices in MIG mode",
        "plain": "Device does not have or support Nvlink",
    }
    output = "\n".join(f"GPU 0: NVIDIA X (UUID: {uuid})\n{answer}" for uuid, answer in answers.items())
    assert health.parse_links(output) == {"some": 2, "none": 0}


def answering(report, before=""):
    return f"""{before}
    case "$1" in
    -L) echo 'GPU 0: NVIDIA A100 (UUID: GPU-aa)';;
    --query*) echo 'GPU-aa, {BUS}, Disabled, Enabled';;
    -q) {report};;
    nvlink) echo 'Invalid combination of input arguments.'; exit 2;;
    esac"""


REPORT = f"echo '{printed({f'GPU {BUS}': {'Serial Number': 1320000000007, **AMPERE}})}'"


def test_the_facts_have_each_gpus_health(host):
    host.healthy().program("nvidia-smi", answering(REPORT))
    host.write(f"/sys/bus/pci/devices/{ADDRESS}/config", b"\xde\x10")
    (gpu,) = gather(host.with_commands())["gpus"]
    assert (gpu["serial"], gpu["mig_pending"], gpu["responds"]) == ("1320000000007", "enabled", True)
    assert (gpu["health"]["remap_pending"], gpu["health"]["nvlinks_up"]) == (True, None)


def test_a_gpu_that_is_off_the_bus_shows_without_a_driver(host):
    host.pci(ADDRESS)
    host.write(f"/sys/bus/pci/devices/{ADDRESS}/config", b"\xff" * 64)
    assert gather(host.system)["gpus"][0]["responds"] is False


def test_a_report_that_hangs_costs_only_the_health(host):
    host.healthy().program("nvidia-smi", answering("exec sleep 30"))
    facts = gather(host.with_commands(), timeout=2)
    assert (facts["smi"]["status"], facts["gpus"][0]["uuid"], facts["gpus"][0]["health"]) == ("ok", "GPU-aa", None)
    assert facts["unread"] == {"health": "nvidia-smi -q gave no answer within 2 seconds"}


def test_the_operators_nvidia_smi_is_asked_with_its_own_library(host):
    host.pci(ADDRESS, driver="nvidia")
    host.loaded("580.95.05")
    host.library("580.95.05", OPERATORS)
    needs = f'[ "$LD_PRELOAD" = {OPERATORS}{LIBRARIES}/libnvidia-ml.so.580.95.05 ] || exit 12'
    host.write(f"{OPERATORS}/usr/bin/nvidia-smi", f"#!/bin/sh\n{answering(REPORT, needs)}")
    host.at(f"{OPERATORS}/usr/bin/nvidia-smi").chmod(0o755)
    facts = gather(host.with_commands())
    assert (facts["smi"]["status"], facts["gpus"][0]["health"]["remapped_rows"]) == ("ok", 4)

    host.write("/run/nvidia/validations/toolkit-ready")
    assert gather(host.with_commands())["smi"]["status"] == "absent"
    host.write("/run/nvidia/validations/.driver-ctr-ready")
    host.write("/proc/driver/nvidia/params", "EnableMSI: 1\nNvLinkDisable: 1\n")
    facts = gather(host.with_commands())
    assert (facts["smi"]["status"], facts["nvlink_disabled"]) == ("ok", True)


@pytest.mark.parametrize(("switches", "fabric", "links"), [(0, None, 0), (4, "Completed", 18)])
def test_the_labs_stand_in_answers_as_a_healthy_gpu(monkeypatch, tmp_path, capsys, switches, fabric, links):
    gpus = [{"uuid": "GPU-aa", "address": ADDRESS, "mig": None}]
    state = {"version": "570.172.08", "model": "NVIDIA H100", "device": "0x2330", "memory": 1, "compute": "9.0"}
    monkeypatch.setattr(
        stand_in, "initialise", lambda _: {**state, "mig_capable": True, "nvswitches": switches, "gpus": gpus}
    )
    monkeypatch.setattr(stand_in, "FABRIC", str(tmp_path))

    def ask(*arguments):
        assert stand_in.main(*arguments) == 0
        return capsys.readouterr().out

    (gpu,) = smi.add_health(smi.parse_list(ask("-L")), ask("-q"), ask("nvlink", "-s"))
    assert (gpu.health.ecc_uncorrectable, gpu.health.remap_pending, gpu.health.slowdown) == (0, False, ())
    assert (gpu.health.recovery_action, gpu.health.fabric_state, gpu.health.nvlinks_up) == ("None", fabric, links)


@pytest.mark.parametrize(
    ("line", "name", "details"),
    [
        ("NVRM: Xid (PCI:0000:4b:00): 145, RLW_REMAP Nonfatal XC0 i0", "xid", {"code": "145", "severity": "Nonfatal"}),
        ("NVRM: Xid (PCI:0000:4b:00): 45, Ch 02 caused by previous Xid 149", "xid", {"code": "45", "cause": "149"}),
        (
            "nvidia-nvswitch1: SXid (PCI:0000:4b:00.0): 20034, Fatal, Link 3",
            "sxid",
            {"code": "20034", "severity": "Fatal"},
        ),
        ("NVRM: BAR1 is 0M @ 0x0 (PCI:0000:4b:00.0)", "bar-invalid", {}),
        ("pci 0000:4b:00.0: BAR 1 [mem size 0x2000000000 64bit pref]: can't assign; no space", "bar-unassigned", {}),
        ("pci 0000:4b:00.0: BAR 3: failed to assign [mem size 0x02000000 64bit pref]", "bar-unassigned", {}),
        (
            "NVRM: The NVIDIA GPU 0000:4b:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\n"
            "NVRM: fallen off the bus and is not responding to commands.",
            "no-response",
            {},
        ),
    ],
)
def test_kernel_events_name_their_device(line, name, details):
    (event,) = logs.parse_kernel_log(line, [ADDRESS])
    assert ADDRESS.startswith(event.details.pop("address"))
    assert (event.id, event.details) == (name, details)


STEPS = {
    "fault": "NVRM: Xid (PCI:0000:4b:00): 119, Timeout",
    "reload": "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.172.08",
    "recovery": "NVRM: Xid (PCI:0000:4b:00): 154, GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)",
    "another's": "NVRM: Xid (PCI:0000:5c:00): 154, GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)",
}


@given(st.lists(st.sampled_from(sorted(STEPS))), st.lists(st.sampled_from(sorted(STEPS.keys() - {"fault"}))))
def test_an_xid_is_cleared_by_what_follows_its_last_line(before, after):
    text = "\n".join(STEPS[step] for step in (*before, "fault", *after))
    (event,) = (event for event in logs.parse_kernel_log(text) if event.details["code"] == "119")
    assert (event.cleared, event.count) == (bool({"reload", "recovery"} & set(after)), before.count("fault") + 1)


def test_all_lines_on_nvidias_devices_are_kept_but_the_routine_ones(host):
    host.pci(ADDRESS)
    host.pci("0000:05:00.0", "0x068000")
    kept = [
        "pci 0000:4b:00.0: BAR 1: no space for [mem size 0x2000000000 64bit pref]",
        "pcieport 0000:40:01.0: AER: Uncorrected (Fatal) error received: 0000:05:00.0",
        "nvidia: probe of 0000:4b:00.0 failed with error -1",
        "nvidia-nvswitch0: words of a later release",
    ]
    others = ["pci 0000:4b:00.0: BAR 0 [mem 0x90000000-0x90ffffff]", "pci 0000:07:00.0: BAR 1: no space", "eth0: up"]
    host.write("/var/log/kern.log", "\n".join(others + kept))
    assert gather(host.system)["kernel_lines"] == kept


def test_a_flood_pushes_out_neither_the_first_line_nor_an_event(host):
    flood = [f"NVRM: Xid (PCI:0000:4b:00): 31, pid={pid}" for pid in range(2000)]
    host.write("/var/log/kern.log", "\n".join([*flood[:1000], STEPS["fault"], *flood[1000:]]))
    facts = gather(host.system)
    assert facts["kernel_lines"] == flood[:100] + flood[-100:]
    assert [event["details"]["code"] for event in facts["kernel_log"]] == ["31", "119"]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("blacklist nvidia # why", [("nvidia", "autoload")]),
        ("alias nvidia-uvm off", [("nvidia_uvm", "modprobe")]),
        ("install nvidia \\\n /bin/false", [("nvidia", "modprobe")]),
        ("options vfio-pci ids=10DE:2330", [("nvidia", "device")]),
        ("# blacklist nvidia\nblacklist nvidiafb\nblacklist nouveau\nalias nvidia-drm off", []),
        ("install nvidia modprobe -i nvidia-current $CMDLINE_OPTS\nalias nvidia nvidia-current", []),
    ],
)
def test_what_blocks_the_module_in_modprobe_d(line, found):
    assert [(block.module, block.stops) for block in driver.parse_module_blocks("a.conf", line)] == found


def test_what_blocks_it_on_the_command_line_and_in_the_files_that_count(host):
    host.write("/proc/cmdline", "ro modprobe.blacklist=nouveau,nvidiafb module_blacklist=a,nvidia pci-stub.ids=10de:1")
    host.write("/lib/modprobe.d/a.conf", "alias nvidia off")
    host.write("/etc/modprobe.d/a.conf", "blacklist nvidia")
    host.write("/etc/modprobe.d/b.conf.bak", "alias nvidia off")
    assert [(block["source"], block["stops"]) for block in gather(host.system)["module_blocks"]] == [
        ("/proc/cmdline", "kernel"),
        ("/proc/cmdline", "device"),
        ("/etc/modprobe.d/a.conf", "autoload"),
    ]

"""What the driver, nvidia-smi and DKMS print."""

import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import (
    apt_config,
    apt_history,
    dkms,
    dpkg,
    driver,
    grub,
    health,
    logs,
    smi,
)
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.facts import plain
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import Result

CLOSED = "NVRM version: NVIDIA UNIX {arch} Kernel Module  {version}  {date}\n"
OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for {arch}  {version}  Release Build  (ci@b-101.2.3)  {date}\n"
COMPILERS = ("GCC version:  gcc version 13.2.0 (Ubuntu 13.2.0-4) \n", "GCC version:  collect2: error: ld returned 1\n")
DRIVER_VERSIONS = st.from_regex(r"[3-9][0-9]{2}\.[0-9]{1,3}(\.[0-9]{1,2})?", fullmatch=True)
ADDRESS = "0000:C1:00.0"


@given(
    st.sampled_from([(CLOSED, "proprietary"), (OPEN, "open")]),
    st.sampled_from(["x86_64", "aarch64"]),
    st.sampled_from(["550.90.07", "550.78", "540.4.0"]) | DRIVER_VERSIONS,
    st.sampled_from(["Fri May  3 09:00:00 UTC 2024", "mar 02 jun 2026 09:00:00 CEST"]),
    st.sampled_from(COMPILERS),
)
def test_the_loaded_modules_banner(flavour, arch, version, date, compiler):
    text = flavour[0].format(arch=arch, version=version, date=date) + compiler
    assert driver.parse_proc_version(text) == driver.LoadedModule(version, flavour[1])


def test_the_compilers_line_is_no_driver_version():
    assert driver.parse_proc_version("GCC version:  gcc version 550.3.0\n").version is None


@pytest.mark.parametrize(
    ("output", "rc", "status"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", 255, "mismatch"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", 9, "not-loaded"),
        ("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.", 12, "library-missing"),
        ("Failed to initialize NVML: Insufficient Permissions", 4, "permission"),
        ("Failed to initialize NVML: Unknown Error", 255, "unknown-error"),
        ("No devices were found", 6, "no-devices"),
        ("Mismatch in versions between nvidia-smi and NVML.", 0, "smi-mismatch"),
        ("words of a later release", 8, "power-cable"),
        ("words of a later release", 10, "interrupt-fault"),
        ("words of a later release", 13, "failed"),
    ],
)
def test_smi_failures(output, rc, status):
    assert smi.parse_result(Result(rc, output)) == smi.Smi(status, rc, output)


def test_a_mismatch_names_the_library():
    output = "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 570.195\n"
    assert smi.parse_result(Result(18, output)).library_version == "570.195"


@pytest.mark.parametrize("who", [f"GPU {ADDRESS}: GPU is lost.", f"GPU{ADDRESS}: Unknown Error", f"GPU3: {ADDRESS}: ?"])
def test_a_lost_gpu_is_named_also_among_good_rows(who):
    result = smi.parse_result(
        Result(0, f"| 0 H100 00000000:01:00.0 |\nUnable to determine the device handle for {who}")
    )
    assert (result.status, result.addresses) == ("gpu-lost", ("0000:c1:00.0",))


def test_a_corrupt_inforom_leaves_the_table_usable_and_private():
    table = f"| Driver Version: 550.78 |\n| 0 4711 C train.py |\nWARNING: infoROM is corrupted at gpu {ADDRESS}"
    result = smi.parse_result(Result(14, table))
    assert (result.status, result.driver_version) == ("inforom-corrupt", "550.78")
    assert "train.py" not in result.message


@pytest.mark.parametrize("labels", [("Driver Version", "CUDA Version"), ("KMD Version", "CUDA UMD Version")])
def test_both_banners(labels):
    result = smi.parse_result(Result(0, f"| NVIDIA-SMI 1.2    {labels[0]}: 610.43.02     {labels[1]}: 13.3     |"))
    assert (result.status, result.driver_version, result.cuda_version) == ("ok", "610.43.02", "13.3")


@pytest.mark.parametrize(
    ("state", "licensed"),
    [("Unlicensed", False), ("Unlicensed (Restricted)", False), ("Licensed (Expiry: 2027-1-1)", True), ("N/A", None)],
)
def test_vgpu_licence(state, licensed):
    assert smi.parse_licence(f"    License Status          : {state}\n") is licensed


def test_listing_with_new_and_old_mig_lines():
    listing = """\
GPU 0: NVIDIA H200 (UUID: GPU-aa)
  MIG 4g.71gb     Device  0: (UUID: MIG-01)
  MIG 1g.18gb+me  Device  1: (UUID: MIG-02)
GPU 1: A100-PCIE-40GB (UUID: GPU-bb)
  MIG 1c.3g.20gb Device 0: (UUID: MIG-GPU-bb/2/0)
GPU 2: Orin (nvgpu) (UUID: cc)
GPU 3: NVIDIA Thor  (UUID: dd)
"""
    assert [(gpu.name, gpu.uuid, gpu.mig_devices) for gpu in smi.parse_list(listing)] == [
        ("NVIDIA H200", "GPU-aa", ("4g.71gb", "1g.18gb+me")),
        ("A100-PCIE-40GB", "GPU-bb", ("1c.3g.20gb",)),
        ("Orin (nvgpu)", "cc", ()),
        ("NVIDIA Thor", "dd", ()),
    ]


def test_a_vgpu_is_told_by_its_profile():
    names = ["GRID A100-8C", "NVIDIA L4-12Q", "GRID A100-1-5C", "GRID K520", "A100-SXM4-40GB"]
    assert list(filter(smi.is_vgpu, names)) == names[:3]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("nvidia, 470.57.02, 5.4.0-80, x86_64: installed", ("nvidia", "470.57.02", "5.4.0-80", "installed")),
        ("nvidia-srv/570.1, 6.8.0-9-nvidia, x86_64: installed", ("nvidia-srv", "570.1", "6.8.0-9-nvidia", "installed")),
        ("nvidia-current/550.1, 6.12.9+deb13, x86_64: built", ("nvidia-current", "550.1", "6.12.9+deb13", "built")),
        ("nvidia-331-updates, 331.2, 3.13, x86_64: installed", ("nvidia-331-updates", "331.2", "3.13", "installed")),
        ("nvidia/560.1: added", ("nvidia", "560.1", None, "added")),
        ("nvidia, 560.1: added", ("nvidia", "560.1", None, "added")),
        ("nvidia/560.1: broken", ("nvidia", "560.1", None, "broken")),
        ("nvidia, 560.1, 6.9, x86_64: installed-weak from 6.8", ("nvidia", "560.1", "6.9", "installed-weak")),
        (
            "nvidia/560.1, 6.9, x86_64: builtError! Could not locate dkms.conf file.",
            ("nvidia", "560.1", "6.9", "built"),
        ),
    ],
)
def test_dkms_lines(line, expected):
    others = "zfs/2.2, 6.9, x86_64: installed\nnvidia-fs/2.2: added\nError! Could not locate dkms.conf file.\n"
    assert dkms.parse_status(others + line) == [dkms.DkmsEntry(*expected, differs=False)]


@pytest.mark.parametrize(
    ("remark", "differs"),
    [
        ("(original_module exists)", False),
        ("(Original modules exist)", False),
        ("(Built modules are missing in the kernel modules folder)", False),
        ("(WARNING! Diff between built and installed module!)", True),
        ("(Differences between built and installed modules)", True),
    ],
)
def test_dkms_remarks(remark, differs):
    (entry,) = dkms.parse_status(f"nvidia/560.1, 6.9, x86_64: installed {remark} {remark}")
    assert (entry.state, entry.differs) == ("installed", differs)


def test_a_repeated_api_mismatch_is_one_event():
    pair = (
        "[9.1] NVRM: API mismatch: the client has the version 570.195.03, but\n"
        "[9.1] NVRM: this kernel module has the version 570.86.  Please\n"
    )
    (event,) = logs.parse_kernel_log(pair * 3)
    assert (event.id, event.count, event.details) == ("api-mismatch", 3, {"client": "570.195.03", "module": "570.86"})


@pytest.mark.parametrize(
    ("line", "name", "details"),
    [
        ("NVRM:  supported through the NVIDIA 580.xx Legacy drivers. Please", "legacy-gpu", {"branch": "580"}),
        ("NVRM: installed in this system is not supported by open", "needs-proprietary", {}),
        ("NVRM: GPU 0000:c1:00.0 is already bound to NovaCore.", "bound-to-other-driver", {"driver": "NovaCore"}),
        ("modprobe: could not insert 'nvidia': Key was rejected by service", "signature-rejected", {}),
        ("Loading of unsigned module is rejected", "signature-rejected", {}),
        ("NVRM: Xid (PCI:0000:c1:00): 48, pid=7", "xid", {"address": "0000:c1:00", "code": "48"}),
        ("NVRM: GPU 0000:c1:00.0: GPU has fallen off the bus.", "gpu-lost", {"address": "0000:c1:00.0"}),
    ],
)
def test_kernel_log_events(line, name, details):
    assert [(event.id, event.details) for event in logs.parse_kernel_log(f"eth0: up\n{line}\n")] == [(name, details)]


def test_fabric_managers_complaint():
    line = "fabric manager NVIDIA GPU driver interface version 530.30.02 don't match with driver version 530.41. Please"
    assert logs.parse_fabric_log(line)[0].details == {"client": "530.30.02", "module": "530.41"}


def test_module_options_follow_modprobe():
    text = """\
# options nvidia NVreg_Old=1
options nvidia NVreg_A=0 \\
    NVreg_RegistryDwords="X=1; Y=2"
options nvidia-current NVreg_A=1 # why
options nvidia-drm modeset=1
options nouveau modeset=0
"""
    assert driver.parse_module_options(text) == {
        "nvidia": ["NVreg_A=1", 'NVreg_RegistryDwords="X=1; Y=2"'],
        "nvidia_drm": ["modeset=1"],
    }


FRAGMENTS = [
    *("Package: ", "Status: ", "Start-Date: ", "Upgrade: nvidia-smi (1, 2)", "NVRM version: ", "nvidia/", "GPU 0: "),
    *("  MIG x Device", "menuentry ", "linux ", "#clear", "#include", "options nvidia ", "Xid (PCI:", ADDRESS),
    *(
        "NVRM: ",
        "): 154, ",
        "(UUID: ",
        " Link 0: ",
        "\n    Fabric",
        " : ",
        "blacklist ",
        "alias nvidia",
        "module_blacklist=",
    ),
    *("Packages that will be upgraded: nvidia-smi", "All upgrades installed", "550.78", *'\n\n{};"/*, '),
]


@pytest.mark.parametrize(
    "parse",
    [
        *(apt_config.parse, apt_history.parse_history, apt_history.parse_unattended_log, dkms.parse_status),
        *(dpkg.parse_status, driver.parse_module_options, driver.parse_proc_version, grub.default_kernel),
        *(health.parse_links, health.parse_report, driver.parse_boot_blocks, partial(driver.parse_module_blocks, "a")),
        *(logs.parse_fabric_log, logs.parse_kernel_log, smi.parse_list, lambda text: smi.parse_result(Result(1, text))),
    ],
)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=30).map("".join))
def test_garbled_text_still_gives_a_result_that_ansible_can_return(parse, text):
    assert json.loads(json.dumps(plain(parse(text)))) == plain(parse(text))

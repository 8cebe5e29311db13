"""Whole hosts, made of files."""

import gzip
import lzma

import pytest
import yaml

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import grub
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.facts import gather
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import CONFIG_LIMIT
from ansible_collections.gpuops.nvidia.plugins.modules.nvidia_driver_facts import RETURN
from support.host_tree import KERNEL, LIBRARIES, run_module

NEWER = "6.8.0-100-generic"
GRUB = f"""\
function load_video {{
  insmod all_video
}}
if [ "${{next_entry}}" ] ; then
   set default="${{next_entry}}"
else
   set default="DEFAULT"
fi
menuentry 'Ubuntu' $menuentry_id_option 'simple' {{
\tlinux /vmlinuz-{NEWER} ro
}}
submenu 'Advanced' $menuentry_id_option 'advanced' {{
\tmenuentry 'New' $menuentry_id_option 'new' {{
\t\tlinux /vmlinuz-{NEWER} ro
\t}}
\tmenuentry 'Old' $menuentry_id_option 'old' {{
\t\tlinux /vmlinuz-{KERNEL} ro
\t}}
}}
"""


def facts_of(system, **options):
    facts = gather(system, **options)
    assert facts["unread"] == {}
    return facts


def test_an_empty_host(host):
    facts = facts_of(host.system)
    assert (facts["install_method"], facts["gpus"], facts["mismatch"]) == ("none", [], False)
    assert set(facts["versions"].values()) == {None}


def test_the_module_documents_what_it_returns(host):
    def undocumented(value, documentation):
        inner = documentation.get("contains")
        if not inner:
            return []
        return [*set(value) ^ set(inner), *(key for name in inner for key in undocumented(value[name], inner[name]))]

    result = run_module("nvidia_driver_facts", root=host.healthy().root, check=True)
    assert result["changed"] is False
    assert undocumented(result["ansible_facts"], yaml.safe_load(RETURN)["ansible_facts"]) == []


@pytest.mark.parametrize("arguments", [{"root": "/no/such/folder"}, {"root": ""}, {"timeout": 0}])
def test_bad_arguments_are_named(arguments):
    assert run_module("nvidia_driver_facts", **arguments)["msg"].startswith(f"{next(iter(arguments))} must be")


def test_nothing_in_another_root_is_run_or_changed(host):
    host.healthy().program("nvidia-smi", f"touch {host.root}/ran")
    before = host.contents()
    assert (
        run_module("nvidia_driver_facts", root=host.root)["ansible_facts"]["nvidia_driver"]["smi"]["status"]
        == "not-run"
    )
    assert host.contents() == before


def test_an_upgrade_under_the_loaded_module(host):
    host.healthy("550.127.05").loaded("550.90.07")
    facts = facts_of(host.system)
    assert (facts["install_method"], facts["mismatch"], facts["module_type"]) == ("apt", True, "proprietary")
    assert [facts["versions"][key] for key in ("loaded", "on_disk", "library")] == ["550.90.07", *["550.127.05"] * 2]


def test_leftovers_and_accessories_of_other_versions_are_no_mismatch(host):
    host.healthy().package("nvidia-settings", "510.47.03-0ubuntu1")
    host.write(f"{LIBRARIES}/libnvidia-ml.so.560.35.03")
    assert facts_of(host.system)["mismatch"] is False


def test_a_library_in_a_folder_that_only_the_loader_knows(host):
    host.write("/usr/local/nvidia/lib64/libnvidia-ml.so.580.178.04")
    host.link("/usr/local/nvidia/lib64/libnvidia-ml.so.1", "libnvidia-ml.so.580.178.04")
    assert facts_of(host.system)["versions"]["library"] is None
    host.write("/etc/ld.so.conf.d/nvidia.conf", "# the driver\n/usr/local/nvidia/lib64\n")
    assert facts_of(host.system)["versions"]["library"] == "580.178.04"


def test_debians_library_behind_its_alternatives(host):
    host.write(f"{LIBRARIES}/nvidia/current/libnvidia-ml.so.535.261.03")
    host.link(f"{LIBRARIES}/libnvidia-ml.so.1", "/etc/alternatives/nvidia--libnvidia-ml.so.1")
    host.link("/etc/alternatives/nvidia--libnvidia-ml.so.1", f"{LIBRARIES}/nvidia/current/libnvidia-ml.so.535.261.03")
    assert facts_of(host.system)["versions"]["library"] == "535.261.03"


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("updates/dkms/nvidia-current.ko.xz", lzma.compress),
        ("kernel/nvidia-550srv/nvidia.ko.gz", gzip.compress),
        ("kernel/drivers/video/nvidia.ko", bytes),
    ],
)
def test_the_module_on_disk(host, name, pack):
    host.module("550.78", name=name, pack=pack)
    assert facts_of(host.system)["kernel"]["next_module_version"] == "550.78"


def test_the_kernels_own_nvidia_modules_are_not_the_driver(host):
    host.module("550.78", name="kernel/drivers/video/nvidiafb.ko")
    host.module("550.78", name="updates/dkms/nvidia-fs.ko")
    assert facts_of(host.system)["kernel"]["next_has_module"] is False


def test_dkms_tells_the_version_of_a_module_that_cannot_be_unpacked(host):
    host.module("0", name="updates/dkms/nvidia.ko.zst")
    for path in ("550.78/source", f"550.78/{KERNEL}/x86_64/module", f"550.78/{NEWER}/x86_64/module", "560.1/source"):
        host.write(f"/var/lib/dkms/nvidia/{path}/file")
    host.link("/var/lib/dkms/nvidia/535.1/source", "/usr/src/gone")
    host.link(f"/var/lib/dkms/nvidia/kernel-{KERNEL}-x86_64", f"550.78/{KERNEL}/x86_64")
    facts = facts_of(host.system)
    assert facts["kernel"]["next_module_version"] == "550.78"
    assert [entry["state"] for entry in facts["dkms"]] == ["broken", "built", "installed", "added"]


def test_a_precompiled_modules_version_is_not_its_packages(host):
    host.module("0", name="kernel/nvidia-550-open/nvidia.ko.zst")
    host.package(f"linux-modules-nvidia-550-open-{KERNEL}", "6.8.0-40.40", more="Depends: nvidia-kernel-common-550\n")
    host.package("nvidia-kernel-common-550")
    facts = facts_of(host.system)
    assert (facts["kernel"]["next_module_version"], facts["module_type"]) == ("550.90.07", "open")


def test_a_new_kernel_without_a_module(host):
    host.healthy().write(f"/boot/vmlinuz-{NEWER}")
    facts = facts_of(host.system)
    assert (facts["kernel"]["next"], facts["kernel"]["next_has_module"]) == (NEWER, False)
    assert facts["versions"]["on_disk"] == "550.90.07"
    host.write("/boot/grub/grub.cfg", GRUB.replace("DEFAULT", "1>1"))
    assert facts_of(host.system)["kernel"]["next_has_module"] is True


@pytest.mark.parametrize(
    ("default", "environment", "kernel"),
    [
        ("0", "", NEWER),
        ("Advanced>Old", "", KERNEL),
        ("${saved_entry}", "saved_entry=advanced>old\n", KERNEL),
        ("${saved_entry}", "", NEWER),
        ("0", "next_entry=1>1\n", KERNEL),
        ("Advanced>Removed", "next_entry=\n", NEWER),
    ],
)
def test_grubs_default(default, environment, kernel):
    assert grub.default_kernel(GRUB.replace("DEFAULT", default), environment) == kernel


@pytest.mark.parametrize(
    ("lists", "available"),
    [
        ({}, None),
        ({"a_Packages": "", "b_Packages": f"Package: linux-headers-{KERNEL}\n"}, True),
        ({"a_Packages": f"Package: linux-headers-{KERNEL}-64k\n"}, False),
        ({"a_Packages": "Package: vim\n", "b_Packages.lz4": "?"}, None),
    ],
)
def test_headers_in_apts_lists(host, lists, available):
    for name, text in lists.items():
        host.write(f"/var/lib/apt/lists/{name}", text)
    assert facts_of(host.healthy().system)["kernel"]["next_headers_available"] is available


@pytest.mark.parametrize("lister", ["lsinitramfs", "lsinitrd"])
def test_an_old_module_in_the_initramfs(host, lister):
    host.healthy("550.127.05").loaded("550.90.07")
    host.write(f"/boot/initrd.img-{KERNEL}")
    host.program(lister, "echo lib/firmware/nvidia/550.90.07/gsp.bin; echo lib/modules/x/nvidia.ko.zst")
    assert facts_of(host.with_commands())["initramfs"]["module_version"] == "550.90.07"


def test_install_methods_add_up(host):
    host.package("nvidia-driver-535", status="deinstall ok config-files")
    host.package("nvidia-driver-pinning-610")
    host.package("nvidia-prime")
    assert facts_of(host.system)["install_method"] == "none"
    host.library("580.95.05", prefix="/run/nvidia/driver")
    facts = facts_of(host.system)
    assert (facts["install_method"], facts["versions"]["library"]) == ("operator", "580.95.05")
    host.program("nvidia-uninstall", "")
    host.package("nvidia-utils-550")
    facts = facts_of(host.system)
    assert (facts["install_method"], facts["install_methods"]) == ("mixed", ["apt", "runfile", "operator"])


def test_the_bus_shows_gpus_and_switches_without_a_driver(host):
    host.pci("0000:01:00.0", driver="nouveau")
    host.pci("0000:01:00.1", device_class="0x040300")
    host.pci("0000:01:00.4")
    host.link("/sys/bus/pci/devices/0000:01:00.4/physfn", "../0000:01:00.0")
    host.pci("0000:02:00.0", vendor="0x1a03")
    host.pci("0000:03:00.0", device_class="0x068000")
    facts = facts_of(host.system)
    assert [(gpu["address"], gpu["driver"]) for gpu in facts["gpus"]] == [("0000:01:00.0", "nouveau")]
    assert (facts["nvswitch"], facts["nvlink5"]) == (1, False)


def test_nvlink5_switches_hide_behind_a_bridge(host):
    host.healthy().write("/sys/class/infiniband/mlx5_0/device/vpd", b"\x82ConnectX-7\x90")
    assert facts_of(host.system)["nvlink5"] is False
    host.write("/sys/class/infiniband/mlx5_1/device/vpd", b"\x82ConnectX-7\x90SMDL=SW_MNG\0")
    assert facts_of(host.system)["nvlink5"] is True


def test_smi_adds_names_and_mig_by_address(host):
    host.healthy().pci("0000:01:00.0", driver="vfio-pci")
    host.program(
        "nvidia-smi",
        """case "$1" in
        -L) echo 'GPU 0: NVIDIA H100 (UUID: GPU-aa)';;
        --query*) echo 'GPU-aa, 00000000:4B:00.0, Enabled';;
        esac""",
    )
    gpus = facts_of(host.with_commands())["gpus"]
    assert [(gpu["name"], gpu["mig_mode"]) for gpu in gpus] == [(None, None), ("NVIDIA H100", "enabled")]


@pytest.mark.parametrize("script", ["exec sleep 30", '[ -z "$1" ] || exec sleep 30'])
def test_a_hanging_smi_is_cut_off_and_reported(host, script):
    host.healthy().program("nvidia-smi", script)
    host.write("/proc/driver/nvidia/gpus/0000:4b:00.0/information", "Model: \t\t NVIDIA L4\nGPU UUID: \t GPU-????\n")
    facts = facts_of(host.with_commands(), timeout=0.3)
    assert (facts["smi"]["status"], facts["gpus"][0]["name"], facts["gpus"][0]["uuid"]) == (
        "timeout",
        "NVIDIA L4",
        None,
    )


def test_smi_gets_no_chance_to_load_the_module(host):
    host.program("nvidia-smi", f"touch {host.root}/ran")
    assert facts_of(host.with_commands())["smi"]["status"] == "not-loaded"
    assert not host.at("/ran").exists()


@pytest.mark.parametrize(
    ("package", "platform"),
    [("nvidia-l4t-core", "jetson"), ("dgx-release", "dgx"), ("nvidia-linux-grid-535", "vgpu"), ("vim", "generic")],
)
def test_platforms(host, package, platform):
    host.package(package)
    assert facts_of(host.system)["platform"] == platform


@pytest.mark.parametrize(("value", "on"), [(b"\x06\0\0\0\x01", True), (b"\x06\0\0\0\0", False)])
def test_secure_boot(host, value, on):
    host.write("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", value)
    assert facts_of(host.system)["secure_boot"] is on


def test_only_foreign_gpu_processes_are_listed(host):
    host.healthy().write("/proc/9/cmdline", "containerd-shim\0-namespace\0k8s.io\0-id\0x\0")
    for pid, name, cgroup, parent, device in [
        (10, "train", "/user.slice", 1, "/dev/nvidia0"),
        (11, "nvidia-persiste", "/system.slice", 1, "/dev/nvidia0"),
        (12, "serve", "/kubepods.slice/pod1", 1, "/dev/nvidia0"),
        (13, "serve", "/elsewhere", 9, "/dev/nvidia0"),
        (14, "bash", "/user.slice", 1, "/dev/pts/0"),
        (15, "tail", "/user.slice", 1, "/home/me/dev/nvidia-tests/out"),
    ]:
        for file, text in {"comm": name, "cgroup": f"0::{cgroup}", "status": f"PPid:\t{parent}"}.items():
            host.write(f"/proc/{pid}/{file}", text)
        host.link(f"/proc/{pid}/fd/3", device)
    assert facts_of(host.system)["gpu_processes"] == [{"pid": 10, "name": "train"}]


def test_a_failed_fabric_manager_and_its_reason(host):
    host.package("nvidia-fabricmanager-530", "530.30.02-1")
    host.write("/lib/systemd/system/nvidia-fabricmanager.service")
    host.program("systemctl", "echo failed; exit 3")
    host.program("journalctl", 'echo "interface version 530.30.02 don\'t match with driver version 530.41.03."')
    facts = facts_of(host.with_commands())
    assert (facts["versions"]["fabric_manager"], facts["fabric_manager"]["state"]) == ("530.30.02", "failed")
    assert [event["id"] for event in facts["fabric_manager"]["log"]] == ["version-mismatch"]


def test_the_kernel_log_of_an_earlier_boot_is_left_out(host):
    host.write("/var/log/kern.log", "NVRM: Xid (PCI:0:1): 79\nkernel: Linux version 6\nNVRM: Xid (PCI:0:1): 48\n")
    assert [event["details"]["code"] for event in facts_of(host.system)["kernel_log"]] == ["48"]


def test_uncovered_means_neither_matched_from_the_start_nor_held(host):
    host.healthy().package("libcuda1", status="hold ok installed")
    host.package("libnvidia-gl-535", status="deinstall ok config-files")
    host.program("unattended-upgrade", "")
    host.write(
        "/etc/apt/apt.conf.d/50u",
        'APT::Periodic::Unattended-Upgrade "1"; Unattended-Upgrade::Package-Blacklist {"nvidia-"; "*nvidia*";};\n',
    )
    for system in (host.system, host.with_commands()):
        state = gather(system)["unattended_upgrades"]
        assert (state["enabled"], state["invalid"], state["uncovered"]) == (
            True,
            ["*nvidia*"],
            ["libnvidia-compute-550"],
        )


def test_an_unreadable_part_is_named_and_the_rest_is_read(host):
    host.healthy().write("/etc/modprobe.d/huge.conf", "#" * (CONFIG_LIMIT + 1))
    host.write("/etc/apt/apt.conf.d/10broken", 'APT::Periodic "1" "2" }{ x')
    host.package("vim", status="install ok half-configured")
    facts = gather(host.with_commands())
    assert "/etc/modprobe.d/huge.conf is larger" in facts["unread"]["module_options"]
    assert "10broken" in facts["unread"]["unattended_upgrades"]
    assert (facts["versions"]["loaded"], facts["dpkg_broken"]) == ("550.90.07", ["vim"])

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import dpkg, families, versions
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.blacklist import objection
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import System
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.unattended import matching

NAMES = {
    "driver": """
        nvidia-driver-550 nvidia-driver-550-server-open nvidia-dkms-550-open nvidia-kernel-source-550-server
        nvidia-headless-550 nvidia-headless-no-dkms-550-server-open nvidia-utils-550-server nvidia-compute-utils-550
        nvidia-kernel-common-550 libnvidia-compute-550:i386 libnvidia-gl-550 libnvidia-common-550 libnvidia-extra-550
        libnvidia-cfg1-550 libnvidia-fbc1-550 libnvidia-decode-550-server libnvidia-encode-550
        xserver-xorg-video-nvidia-550 nvidia-firmware-550-server-550.90.07
        linux-modules-nvidia-580-open-6.14.0-30-generic linux-modules-nvidia-550-generic-hwe-22.04
        linux-modules-nvidia-580-server-open-gcp linux-objects-nvidia-535-6.8.0-40-generic
        linux-signatures-nvidia-6.8.0-40-generic linux-modules-nvidia-580-open-nvidia-hwe-24.04
        cuda-drivers cuda-drivers-570 cuda-drivers-fabricmanager-570 nvidia-open-570 libnvidia-gpucomp-575
        nvidia-fabricmanager-570 nvlink5-570 nvidia-open nvidia-driver-open nvidia-dkms-open nvidia-kernel-source-open
        nvidia-kernel-common nvidia-firmware nvidia-modprobe nvidia-persistenced nvidia-settings libnvidia-compute
        libnvidia-cfg1 nvidia-driver nvidia-driver-cuda nvidia-driver-libs nvidia-kernel-dkms nvidia-kernel-open-dkms
        nvidia-kernel-support firmware-nvidia-gsp nvidia-imex libnvidia-nscq libnvsdm nvlink5 nvlsm nvidia-driver-bin
        nvidia-smi nvidia-alternative nvidia-legacy-check nvidia-vdpau-driver nvidia-vulkan-icd nvidia-egl-icd
        libnvidia-ml1 libcuda1 libnvcuvid1 libglx-nvidia0 libegl-nvidia0 libgles-nvidia2 libgl1-nvidia-glvnd-glx
        xserver-xorg-video-nvidia nvidia-tesla-470-driver libnvidia-tesla-470-ml1 nvidia-open-kernel-dkms
        nvidia-kernel-open-550 nvidia-linux-grid-535 nvidia-prime libnvidia-egl-wayland1""",
    "toolkit": """
        nvidia-container-toolkit nvidia-container-toolkit-base libnvidia-container1 libnvidia-container-tools
        nvidia-container-runtime nvidia-docker2""",
    "kernel": """
        linux-image-6.17.0-1010-nvidia linux-headers-6.17.0-1010-nvidia linux-modules-6.17.0-1010-nvidia
        linux-image-6.8.0-1010-nvidia-64k linux-nvidia-hwe-24.04 linux-tools-nvidia-hwe-24.04
        linux-modules-nvidia-hwe-24.04 linux-generic-hwe-22.04 linux-image-amd64""",
    "platform": """
        nvidia-system-core nvidia-mlnx-config nvidia-peermem-loader nvidia-ib-umad-loader nvidia-ipmisol
        nvidia-conf-cachefilesd nvidia-acs-disable nvidia-disable-aqc-nic nvidia-spark-limits dgx-release
        nvidia-l4t-core nvidia-l4t-cuda linux-modules-nvidia-fs-nvidia-hwe-24.04 nvidia-fs-dkms lambda-stack-cuda
        firmware-nvidia-graphics""",
    "repository": """
        nvidia-driver-pinning-610 nvidia-driver-pinning-580.173.02 nvidia-driver-local-repo-ubuntu2404-580.95.05
        cuda-keyring""",
    "cuda-meta": "cuda cuda-12-8 cuda-runtime-12-8 cuda-demo-suite-12-8",
    "cuda-toolkit": "cuda-toolkit-12-8 cuda-driver-dev-12-8 nvidia-cuda-toolkit libcudart11.0",
    "tool": "python3-torch-cuda datacenter-gpu-manager-4-core nvidia-detect",
    "unknown": "nvidia-something-new prometheus-nvidia-exporter",
    None: "vim libc6 linux-firmware linux-libc-dev barracuda libnvme1",
}


@pytest.mark.parametrize("kind", NAMES)
def test_names_fall_into_their_family(kind):
    names = NAMES[kind].split()
    assert {name: families.classify(name) for name in names} == dict.fromkeys(names, kind)


def test_the_blacklist_covers_each_driver_package_by_its_own_name():
    names = [name.partition(":")[0] for name in f"{NAMES['driver']} {NAMES['toolkit']}".split()]
    assert matching(families.blacklist_patterns(), names) == sorted(names)


def test_only_the_kernels_patterns_withhold_kernels():
    kernels, others = NAMES["kernel"].split(), NAMES[None].split()
    assert matching(families.blacklist_patterns(), kernels + others) == []
    assert matching(families.kernel_patterns(), kernels + others) == sorted(kernels)


def test_our_own_patterns_pass_validation():
    assert not any(map(objection, families.blacklist_patterns() + families.kernel_patterns()))


@pytest.mark.parametrize("family", families.FAMILIES, ids=lambda family: family.name)
@given(data=st.data())
def test_every_name_that_a_family_describes_is_recognised(family, data):
    pattern = data.draw(st.sampled_from(family.patterns))
    name = data.draw(st.from_regex(pattern, fullmatch=True, alphabet="abcdefghijklmnopqrstuvwxyz0123456789.+-"))
    assert families.FAMILIES.index(families.family_of(name)) <= families.FAMILIES.index(family)
    if families.classify(name) in ("driver", "toolkit"):
        assert matching(families.blacklist_patterns(), [name])


def test_states_holds_and_architectures(host):
    host.package("libnvidia-compute-550")
    host.package("libnvidia-compute-550", arch="i386")
    host.package("nvidia-utils-550", status="hold ok installed")
    host.package("nvidia-dkms-550", status="install ok half-configured")
    host.package("nvidia-kernel-common-535", status="deinstall ok config-files")
    host.package("nvidia-common", status="purge ok not-installed")
    host.write(dpkg.AUTO_MARKS, "Package: libnvidia-compute-550\nArchitecture: i386\nAuto-Installed: 1\n")
    assert [(p.id, p.installed, p.held, p.broken, p.auto) for p in dpkg.read_packages(host.system)] == [
        ("libnvidia-compute-550:amd64", True, False, False, False),
        ("libnvidia-compute-550:i386", True, False, False, True),
        ("nvidia-dkms-550:amd64", True, False, True, False),
        ("nvidia-kernel-common-535:amd64", False, False, False, False),
        ("nvidia-utils-550:amd64", True, True, False, False),
    ]


def test_a_broken_package_passes_any_filter(host):
    host.package("vim", status="install reinstreq half-installed")
    host.package("nano")
    assert [package.name for package in dpkg.read_packages(host.system, families.is_candidate)] == ["vim"]


def test_dependencies_lose_their_versions_and_keep_their_alternatives(host):
    host.package("a", more="Pre-Depends: dpkg (>= 1.2)\nDepends: b (= 1) | c:any,\n libstdc++6\n")
    assert dpkg.read_packages(host.system)[0].depends == (("dpkg",), ("b", "c"), ("libstdc++6",))


def test_this_machines_database_reads_as_dpkg_reads_it():
    listing = subprocess.check_output(
        ["dpkg-query", "-W", "-f", "${Package} ${Architecture} ${Version} ${db:Status-Status}\n"], text=True
    )
    expected = {tuple(line.split()) for line in listing.splitlines() if not line.endswith("not-installed")}
    assert {(p.name, p.arch, p.version, p.state) for p in dpkg.read_packages(System())} == expected


@pytest.mark.parametrize(
    ("package", "driver"),
    [
        ("550.90.07-0ubuntu0.22.04.1", "550.90.07"),
        ("550.78-0ubuntu0~gpu22.04.1", "550.78"),
        ("580.105.08-0lambda0.22.04.1", "580.105.08"),
        ("535.183.06", "535.183.06"),
        ("1:535.183.06-2", "535.183.06"),
        ("6.8.0-40.40~22.04.3+1", None),
        ("20240109+1", None),
        ("610-2ubuntu1", None),
        ("36.4.3-20250101120000", None),
        ("1:1.1.16-1", None),
    ],
)
def test_the_drivers_version_in_a_packages(package, driver):
    assert versions.driver_version(package) == driver


def test_versions_compare_by_parts():
    assert sorted(["550.120", "550.90.07", "550.78"], key=versions.version_key) == ["550.78", "550.90.07", "550.120"]
    assert versions.same_version("550.127", "550.127.05")
    assert not versions.same_version("550.12", "550.127.05")
    assert not versions.same_version("530.30.02", "530.41.03")

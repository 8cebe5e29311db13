"""Every way of installing a driver is purged and restored by the real apt, beside packages that must stay."""

import pytest

from lab import packages
from lab.debs import Deb, Link
from lab.downloads import debian_image
from support.apt_host import BLOCK, apt_host

BYSTANDERS = """
    linux-image-6.17.0-1010-nvidia linux-headers-6.17.0-1010-nvidia linux-modules-6.17.0-1010-nvidia
    linux-image-6.17.0-1010-nvidia-64k linux-nvidia-hwe-24.04 linux-tools-nvidia-hwe-24.04
    linux-modules-nvidia-fs-nvidia-hwe-24.04 nvidia-system-core nvidia-mlnx-config nvidia-peermem-loader
    nvidia-ipmisol nvidia-spark-mlnx dgx-release nvidia-driver-local-repo-ubuntu2404-570.172.08
    nvidia-driver-pinning-610 cuda-keyring cuda-nvcc-12-8 python3-torch-cuda nvidia-novelty an-orphan
"""
FAMILIES = {
    "ubuntu": """nvidia-driver-550-server-open nvidia-dkms-550-server-open nvidia-kernel-source-550-server-open
        nvidia-headless-550 nvidia-headless-no-dkms-550 nvidia-utils-550-server nvidia-compute-utils-550
        nvidia-kernel-common-550 libnvidia-compute-550 libnvidia-gl-550 libnvidia-common-550 libnvidia-extra-550
        libnvidia-cfg1-550 libnvidia-fbc1-550 libnvidia-decode-550 libnvidia-encode-550 xserver-xorg-video-nvidia-550
        nvidia-firmware-550-server-550.90.07 nvidia-prime libnvidia-egl-wayland1""",
    "precompiled": """linux-modules-nvidia-580-open-6.14.0-30-generic linux-modules-nvidia-550-generic-hwe-22.04
        linux-modules-nvidia-580-server-open-gcp linux-objects-nvidia-535-6.8.0-40-generic
        linux-signatures-nvidia-6.8.0-40-generic linux-modules-nvidia-580-open-nvidia-hwe-24.04""",
    "cuda-repository": """cuda-drivers-570 cuda-drivers-fabricmanager-570 nvidia-open-570 nvidia-driver-575
        libnvidia-gpucomp-575 nvidia-fabricmanager-570 nvlink5-570 nvidia-imex libnvidia-nscq libnvsdm nvlink5""",
    "branchless": """nvidia-open cuda-drivers nvidia-driver-open nvidia-dkms-open nvidia-kernel-source-open
        nvidia-kernel-common nvidia-firmware nvidia-modprobe nvidia-persistenced nvidia-settings libnvidia-compute
        libnvidia-gl libnvidia-cfg1 libnvidia-decode libnvidia-encode libnvidia-fbc1""",
    "debian": """nvidia-driver nvidia-driver-cuda nvidia-driver-libs nvidia-kernel-open-dkms nvidia-kernel-support
        firmware-nvidia-gsp nvidia-driver-bin nvidia-smi nvidia-alternative nvidia-legacy-check nvidia-vdpau-driver
        nvidia-vulkan-icd nvidia-egl-icd libnvidia-ml1 libcuda1 libnvcuvid1 libglx-nvidia0 libegl-nvidia0
        libgles-nvidia2 libgl1-nvidia-glvnd-glx xserver-xorg-video-nvidia nvidia-tesla-470-driver""",
    "vgpu-and-toolkit": """nvidia-linux-grid-535 nvidia-container-toolkit nvidia-container-toolkit-base
        libnvidia-container1 libnvidia-container-tools nvidia-container-runtime nvidia-docker2""",
}
NVLINK = "/etc/modules-load.d/gpuops-nvidia-nvlink.conf"


def plain(name, depends=""):
    return Deb(name, "1:550.90.07-0ubuntu1", depends, {f"/usr/share/{name}/file": name})


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_goes_and_comes_back_and_nothing_else_moves(host, family):
    bystanders = BYSTANDERS.split()
    top, *parts = names = FAMILIES[family].split()
    debs = [plain(top, ", ".join(parts)), *map(plain, parts + bystanders)]
    host.install(debs, manual=[top, *bystanders[:-1]])
    start, before = host.state(), host.packages()
    host.snapshot("save")

    result = host.purge()

    assert result["packages"] == sorted(names)
    assert result["left_alone"] == ["nvidia-novelty"]
    assert host.packages() == before - set(names)
    assert host.path(NVLINK).exists() == (family == "cuda-repository")
    host.lose_repositories()
    host.snapshot("restore")
    assert host.state() == start


def test_two_architectures_and_leftover_configuration(host):
    host.sh("dpkg --add-architecture i386")
    same = {"Multi-Arch": "same"}
    old = Deb("nvidia-kernel-common-535", "535.183.01-1", files={"/etc/modprobe.d/nvidia-535.conf": "# nvidia\n"})
    host.install([old, *(Deb("libnvidia-compute-550", "550.90.07-1", fields=same, arch=a) for a in ("", "i386"))])
    host.sh("apt-get remove --yes nvidia-kernel-common-535; apt-mark auto libnvidia-compute-550:i386")
    start = host.state()
    host.lose_repositories()
    host.snapshot("save")

    assert host.purge()["packages"] == ["libnvidia-compute-550", "nvidia-kernel-common-535"]

    assert not [name for name in host.packages() if "nvidia" in name]
    host.snapshot("restore")
    # dpkg's record of a package that was already removed is the one thing that doesn't come back.
    assert [line.split()[1].split(":")[0] for line in host.state() ^ start] == ["nvidia-kernel-common-535"]


def test_cuda_metapackages_go_and_the_cuda_toolkit_is_kept_from_autoremove(host):
    chain = {
        "cuda": "cuda-12-8",
        "cuda-12-8": "cuda-runtime-12-8, cuda-toolkit-12-8",
        "cuda-runtime-12-8": "cuda-drivers, cuda-libraries-12-8",
        "cuda-toolkit-12-8": "cuda-nvcc-12-8",
        **dict.fromkeys(("cuda-drivers", "cuda-libraries-12-8", "cuda-nvcc-12-8"), ""),
    }
    host.install([plain(*entry) for entry in chain.items()], manual=["cuda"])
    start = host.state()
    host.snapshot("save")

    assert host.purge()["packages"] == ["cuda", "cuda-12-8", "cuda-drivers", "cuda-runtime-12-8"]

    host.sh("apt-get autoremove --yes")
    assert {"cuda-toolkit-12-8", "cuda-nvcc-12-8", "cuda-libraries-12-8"} <= host.packages()
    host.snapshot("restore")
    assert host.state() == start


def test_a_vendor_stack_goes_only_when_named(host):
    host.install([plain("lambda-stack-cuda", "nvidia-driver-580"), plain("nvidia-driver-580")])
    assert "would remove lambda-stack-cuda" in host.purge(fails=True)["msg"]
    assert host.purge(allow_removal=["lambda-stack-cuda"])["packages"] == ["lambda-stack-cuda", "nvidia-driver-580"]


def test_dockers_settings_and_a_vgpu_licence_outlive_the_packages_that_own_them(host):
    files = {"/etc/docker/daemon.json": "{}", "/etc/nvidia/gridd.conf": "FeatureType=0\n"}
    host.install([Deb("nvidia-docker2", "2.13.0-1", files=files)])
    edited = {"/etc/docker/daemon.json": '{"data-root": "/srv/docker"}', "/etc/nvidia/gridd.conf": "FeatureType=1\n"}
    host.write(edited)
    start = host.state()
    host.snapshot("save")

    host.purge()

    assert {path: host.path(path).read_text() for path in edited} == edited
    host.snapshot("restore")
    assert host.state() == start


@pytest.mark.parametrize("beside_packages", [False, True])
def test_a_runfile_install(host, beside_packages):
    host.install([*packages.system(), *([plain("nvidia-kernel-common-550")] if beside_packages else [])])
    files = {**packages.driver_files("570.172.08"), "/usr/bin/nvidia-uninstall": Link("nvidia-installer")}
    files[f"/usr/lib/modules/{packages.KERNEL}/kernel/drivers/video/nvidia.ko"] = "module"
    # Like a real one that was cut short, this uninstaller leaves some of its files.
    files["/usr/bin/nvidia-installer"] = '#!/bin/sh\n[ "$1" = --silent ] && rm /usr/bin/nvidia-smi && touch /tmp/ran\n'
    log = "".join(f"{0 if isinstance(content, Link) else 1}: {path}\n1234\n" for path, content in files.items())
    host.write({**files, "/var/lib/nvidia/log": f"570.172.08\nNVIDIA Accelerated Graphics Driver\n{log}"})
    start = host.state()
    host.snapshot("save")

    result = host.purge()

    assert (result["runfile"], result["reboot_required"]) == ("570.172.08", True)
    assert host.path("/tmp/ran").exists()
    assert not [path for path in files if host.path(path).exists() or host.path(path).is_symlink()]
    host.purge(operation="verify")
    host.snapshot("restore")
    assert host.state() == start


@pytest.mark.slow
def test_debians_real_packages_are_repacked_purged_and_restored():
    with apt_host(debian_image() / "root") as host:
        start, before = host.state(), host.packages()
        host.snapshot("save")
        assert {package["origin"] for package in host.manifest()["packages"]} == {"repacked"}

        removed = set(host.purge()["packages"])

        assert {"nvidia-driver", "nvidia-kernel-dkms", "nvidia-smi", "libcuda1", "firmware-nvidia-gsp"} <= removed
        assert host.packages() == before - removed
        assert all("nvidia" in name or name in ("libcuda1", "glx-diversions") for name in removed)
        assert "blacklist nouveau" in host.path(BLOCK).read_text()
        host.purge(operation="verify")
        host.snapshot("restore")
        assert host.state() == start

"""Root file systems: the one that all nodes of a scenario share, and throwaway ones for tests."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from lab import packages, real_programs
from lab.debs import Link, build_repository, write_files
from lab.downloads import base_image, debian_image
from lab.guest import GPU_STATE, MOCK_NVML, NVML_CONFIG, NVML_CONFIG_LINK, launcher
from lab.machine import FILE_SERVER, SOURCE, STATE, chroot, mount_overlay, run

KERNEL_PACKAGES = f"linux-image-{packages.KERNEL} linux-headers-{packages.KERNEL}"
DRIVER_ARCHIVE = "driver-archive"  # the apt source of the driver image, which no host uses
BASE_SPEC = "/opt/lab/base-spec.json"
# Units that would touch the machine's kernel, or spend time on nothing.
MASKED = (
    "systemd-sysctl systemd-modules-load systemd-binfmt systemd-pstore systemd-random-seed console-getty "
    "getty-static unattended-upgrades e2scrub_reap"
)


def _add_stand_ins(root):
    shutil.copytree(SOURCE / "guest", root / "opt/lab/guest")
    programs = {name: launcher("kernel", name) for name in ("modprobe", "rmmod", "lsmod")}
    programs.update({"lab-kernel": launcher("kernel", "main"), "lab-inject": launcher("runtime", "inject")})
    programs["lab-runfile"] = launcher("runfile", "install")
    write_files(root / "usr/local/sbin", programs)
    for path in (root / "var/lib/apt/lists").glob("*_*"):
        path.unlink()
    write_files(root, {"etc/apt/sources.list": "", "etc/resolv.conf": ""})


@contextlib.contextmanager
def throwaway_root(image=None):
    """A writable copy of the base image, with no apt source, for chroot(). It needs no running lab."""
    image = image or base_image()
    with tempfile.TemporaryDirectory(prefix="gpuops-root-") as folder:
        run("mount", "-t", "tmpfs", "tmpfs", folder)
        try:
            root = mount_overlay(Path(folder), image)
            _add_stand_ins(root)
            yield root
        finally:
            run("umount", "--lazy", folder)


def _repositories(scenario):
    folder = STATE / "apt"
    offered = {"base": packages.base_suite(), "security": packages.security_suite()}
    if scenario.debian_driver:
        offered = {"base": [*packages.system(), *packages.toolkit()], "security": offered["security"][-1:]}
        for name in offered:
            (folder / f"debian-{name}").symlink_to(debian_image() / name)
    for name, debs in offered.items():
        build_repository(list(map(real_programs.in_package, debs)), folder / name, name == "security", scenario.suite)
    hosts = sorted(path.name for path in folder.iterdir())
    build_repository(packages.kernel(), folder / DRIVER_ARCHIVE)
    return hosts


def _containerd_config(scenario):
    config = (SOURCE / "rootfs/etc/containerd/config.toml").read_text()
    if real_programs.find(real_programs.NVML):
        config = config.replace('runc.v2"\n', f'runc.v2"\n  base_runtime_spec = "{BASE_SPEC}"\n')
    if scenario.cdi:
        config = config.replace("  sandbox_image", "  enable_cdi = true\n  sandbox_image")
    if "nvidia-container-toolkit" in scenario.packages:
        return config
    without_handler = config.partition("\n# GPU pods")[0]
    return without_handler.replace('default_runtime_name = "nvidia"', 'default_runtime_name = "runc"')


def _serve_real_programs(root):
    """NVIDIA's own CDI specs know nothing of the stand-in kernel, so every container gets its state."""
    spec = json.loads(chroot(root, "ctr oci spec").stdout)
    spec["mounts"].append({"destination": GPU_STATE, "source": GPU_STATE, "type": "bind", "options": ["bind"]})
    del spec["process"]["rlimits"]
    files = {
        BASE_SPEC: json.dumps(spec),
        MOCK_NVML: real_programs.find(real_programs.NVML),
        NVML_CONFIG_LINK: Link(NVML_CONFIG),
    }
    if not os.path.exists("/proc/modules"):  # the toolkit's wrapper reads it with cat
        files["usr/local/sbin/cat"] = (
            f'#!/bin/sh\n[ "$1" != /proc/modules ] || set -- {GPU_STATE}/modules\nexec /usr/bin/cat "$@"\n'
        )
    write_files(root, files)


def build_shared_root(scenario):
    """Install the scenario's host software once. Return the layers, topmost first."""
    image = debian_image() / "root" if scenario.debian_driver else base_image(scenario.suite)
    root = mount_overlay(STATE / "shared", image)
    _add_stand_ins(root)
    shutil.copytree(SOURCE / "rootfs", root, dirs_exist_ok=True)
    sources = {name: f"deb [trusted=yes] {FILE_SERVER}/{name} ./\n" for name in _repositories(scenario)}
    files = {
        "etc/apt/sources.list": "".join(line for name, line in sources.items() if "security" not in name),
        "etc/containerd/config.toml": _containerd_config(scenario),
        "etc/containerd/certs.d/_default/hosts.toml": f'server = "{FILE_SERVER}"\n[host]\n',
        **{f"etc/systemd/system/{unit}.service": Link("/dev/null") for unit in MASKED.split()},
        **{f"etc/systemd/system/{path.name}": Link("/dev/null") for path in root.glob("lib/systemd/system/*.timer")},
        **scenario.files,
    }
    for timer in ("apt-daily", "apt-daily-upgrade"):  # enabled, as on a real host, but never due
        del files[f"etc/systemd/system/{timer}.timer"]
        files[f"etc/systemd/system/{timer}.timer.d/never.conf"] = "[Timer]\nOnCalendar=\nOnCalendar=2199-01-01\n"
    write_files(root, files)
    if real_programs.find(real_programs.NVML):
        _serve_real_programs(root)
    chroot(
        root,
        f"""
        apt-get update
        apt-get install --yes site-tools {KERNEL_PACKAGES}
        apt-get install --yes {" ".join(scenario.packages)}
        {scenario.setup}
        update-initramfs -u
        useradd --create-home --shell /bin/bash --password '*' admin
        systemctl enable lab-hardware lab-shutdown kubelet
        python3 -m compileall -q /opt/lab
        """,
    )
    write_files(root, {"etc/apt/sources.list": "".join(sources.values())})
    chroot(root, "apt-get update")
    run("umount", root)
    return [STATE / "shared/upper", image]

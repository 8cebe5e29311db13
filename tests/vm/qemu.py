"""Starts and ends QEMU, in software emulation."""

import contextlib
import socket
import subprocess

from lab import machine
from lab.debs import ARCH

TOOLS = {"qemu-system-x86_64": "qemu-system-x86", "qemu-img": "qemu-utils", "mke2fs": "e2fsprogs", "sfdisk": "fdisk"}


def install_tools():
    if ARCH != "amd64":
        raise machine.LabError("The guest's disk is built in a chroot, which needs an amd64 machine.")
    machine.install_tools({**machine.TOOLS, **TOOLS})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(disk, console, *options, ssh_port=None):
    """QEMU's process, which reads its monitor's commands from stdin. The guest can open no connection."""
    forward = f",hostfwd=tcp:127.0.0.1:{ssh_port}-:22" if ssh_port else ""
    command = [
        *("setpriv", "--pdeathsig", "KILL", "nice"),  # it ends with a test run that is killed
        *("qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "1536", "-nodefaults", "-display", "none"),
        *("-drive", f"file={disk},format={disk.suffix[1:]},if=virtio,cache=unsafe"),
        *("-netdev", f"user,id=net,restrict=on,ipv6=off{forward}", "-device", "virtio-net-pci,netdev=net,romfile="),
        *("-serial", f"file:{console}", "-monitor", "stdio"),
        *map(str, options),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def last_words(console):
    return console.read_text(errors="replace")[-3000:] if console.exists() else ""

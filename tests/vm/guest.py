"""A running guest on a disk of its own, and what its own tools say about it."""

import contextlib
import json
import shlex
import time
from pathlib import Path
from typing import NamedTuple

from lab.machine import LabError, run
from support.playbooks import Playbook
from vm import qemu
from vm.image import BOOTS

_BOOT_SECONDS = 600
_PLAY_SECONDS = 3600


class Boot(NamedTuple):
    """`default` and `once` are GRUB's choices for the boot after it, as they stood when it began."""

    kernel: str
    default: str
    once: str


@contextlib.contextmanager
def started(base, folder):
    """A guest on an overlay of the image `base`, with its files in `folder`."""
    disk, port = folder / "disk.qcow2", qemu.free_port()
    run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base / "disk.raw", disk)
    try:
        with qemu.running(disk, folder / "console", ssh_port=port) as process:
            guest = Guest(folder, base, port, process)
            guest.wait_for_boot()
            yield guest
    finally:
        disk.unlink()


class Guest:
    def __init__(self, folder, keys, port, process):
        self._process, self._console, self._inventory = process, folder / "console", folder / "inventory.json"
        settings = {
            "Port": port,
            "User": "root",
            "IdentityFile": keys / "key",
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": keys / "known_hosts",
            "HostKeyAlias": "guest",
            "BatchMode": "yes",
            "KexAlgorithms": "curve25519-sha256",  # the default costs an emulated CPU seconds
        }
        self._ssh = ["-F", "none", *(f"-o{name}={value}" for name, value in settings.items())]
        variables = {
            "ansible_host": "127.0.0.1",
            "ansible_ssh_common_args": shlex.join(self._ssh),
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_timeout": 30,
            "host_driver_purge_reboot_timeout": _BOOT_SECONDS,
            "host_driver_purge_verify_timeout": 5,  # the module is loaded before sshd starts
        }
        self._inventory.write_text(json.dumps({"gpu_nodes": {"hosts": {"guest": variables}}}))

    def sh(self, script, check=True, **options):
        command = ["ssh", *self._ssh, "-oConnectTimeout=30", "127.0.0.1", f"set -e\n{script}"]
        return run(*command, check=check, timeout=_BOOT_SECONDS, **options).stdout.strip()

    def write(self, path, text):
        self.sh(f"cat >{path}; sync", input=text)

    def role(self, name, tasks_from="main", succeeds=True, **variables):
        playbook = Path(__file__).with_name("role.yml")
        running = Playbook(playbook, inventory=self._inventory, role=name, tasks_from=tasks_from, **variables)
        deadline = time.monotonic() + _PLAY_SECONDS
        try:
            while running.running:
                assert time.monotonic() < deadline, f"{running.output}\n{qemu.last_words(self._console)}"
                time.sleep(0.5)
        finally:
            running.kill()  # with its shared SSH connection
        return running.result(succeeds)

    def reboot(self):
        earlier = self._boot_id()
        self.sh("systemctl reboot", check=False)
        self.wait_for_boot(earlier)

    def reset(self):
        """As with the button: nothing in the guest has a say."""
        earlier = self._boot_id()
        print("system_reset", file=self._process.stdin, flush=True)
        self.wait_for_boot(earlier)

    def wait_for_boot(self, earlier=""):
        deadline = time.monotonic() + _BOOT_SECONDS
        while self._boot_id(check=False) in ("", earlier):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise LabError(f"The guest didn't come up:\n{qemu.last_words(self._console)}")
            time.sleep(1)

    def _boot_id(self, check=True):
        return self.sh("cat /proc/sys/kernel/random/boot_id", check)

    def boots(self):
        return [Boot(*line.split("|")) for line in self.sh(f"cat {BOOTS}").splitlines()]

    def booted(self):
        """The kernel of each boot so far."""
        return [boot.kernel for boot in self.boots()]

    def working_driver(self):
        """The version of the loaded module, if nvidia-smi can use it."""
        return self.sh("if nvidia-smi -L >/dev/null 2>&1; then cat /sys/module/nvidia/version; fi") or None

    def packages(self):
        """The state and version of each one that dpkg knows."""
        lines = self.sh("dpkg-query --show --showformat '${Package} ${db:Status-Status} ${Version}\\n'").splitlines()
        return {name: (state, version) for name, state, version in (line.split(" ") for line in lines)}

    def grub_settings(self):
        return self.sh("find /etc/default/grub* -type f -exec sha256sum {} + | sort")

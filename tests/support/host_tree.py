"""A host made of files in a scratch folder, and ways to run node code on it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.testing import patch_module_args

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import System

COLLECTIONS = Path(__file__).parents[2] / ".venv" / "collections"
KERNEL = "6.8.0-40-generic"
LIBRARIES = "/usr/lib/x86_64-linux-gnu"


def ansible_module():
    with patch_module_args({}):
        return AnsibleModule(argument_spec={})


def run_module(name, python=sys.executable, check=False, **arguments):
    """Run a module in a process of its own, and return its result."""
    done = subprocess.run(
        [python, "-m", f"ansible_collections.gpuops.nvidia.plugins.modules.{name}"],
        input=json.dumps({"ANSIBLE_MODULE_ARGS": {**arguments, "_ansible_check_mode": check}}, default=str),
        env={**os.environ, "PYTHONPATH": str(COLLECTIONS)},
        capture_output=True,
        text=True,
        check=False,
        timeout=120,
    )
    assert done.stdout.strip().startswith("{"), done.stdout + done.stderr
    return json.loads(done.stdout)


def run_ansible(program, inventory, *arguments):
    """The output of `ansible` or `ansible-playbook`, which must succeed."""
    settings = {"ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS), "ANSIBLE_CALLBACK_RESULT_FORMAT": "json"}
    done = subprocess.run(
        [Path(sys.executable).with_name(program), "--inventory", inventory, *arguments],
        env={**os.environ, **settings, "ANSIBLE_FORCE_COLOR": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def driver_facts(inventory, host, *arguments):
    output = run_ansible("ansible", inventory, host, "-m", "gpuops.nvidia.nvidia_driver_facts", *arguments)
    return json.loads(output.partition("=>")[2])["ansible_facts"]["nvidia_driver"]


class _WithCommands(System):
    """Reads the tree's files, and runs the tree's programs and this machine's apt-config on them."""

    live = True

    def which(self, name):
        inside = super().which(name)
        return self.path(inside) if inside else "/usr/bin/apt-config" if name == "apt-config" else None

    def run(self, argv, timeout=60, env=None, data=None):
        return super().run(argv, timeout, {**(env or {}), "APT_CONFIG": f"{self.root}/apt-root.conf"}, data)


class HostTree:
    def __init__(self, root):
        self.root = Path(root)
        (self.root / "etc/apt/apt.conf.d").mkdir(parents=True)
        self.write("/apt-root.conf", f'Dir "{self.root}";\n')
        self.system = System(root=str(self.root))

    def at(self, path):
        return self.root / path.lstrip("/")

    def with_commands(self):
        return _WithCommands(ansible_module(), str(self.root))

    def write(self, path, content=""):
        self.at(path).parent.mkdir(parents=True, exist_ok=True)
        self.at(path).write_bytes(content.encode() if isinstance(content, str) else content)

    def link(self, path, target):
        self.at(path).parent.mkdir(parents=True, exist_ok=True)
        self.at(path).unlink(missing_ok=True)
        self.at(path).symlink_to(target)

    def program(self, name, script):
        self.write(f"/usr/bin/{name}", f"#!/bin/sh\n{script}\n")
        self.at(f"/usr/bin/{name}").chmod(0o755)

    def package(self, name, version="550.90.07-0ubuntu1", status="install ok installed", arch="amd64", more=""):
        database = self.at("/var/lib/dpkg/status")
        database.parent.mkdir(parents=True, exist_ok=True)
        with database.open("a") as file:
            file.write(f"Package: {name}\nStatus: {status}\nArchitecture: {arch}\nVersion: {version}\n{more}\n")

    def pci(self, address, device_class="0x030200", driver=None, vendor="0x10de", device="0x2330"):
        for name, value in {"vendor": vendor, "class": device_class, "device": device}.items():
            self.write(f"/sys/bus/pci/devices/{address}/{name}", value + "\n")
        if driver:
            self.link(f"/sys/bus/pci/devices/{address}/driver", f"../../drivers/{driver}")

    def loaded(self, version):
        self.write("/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {version}  Fri\n")

    def library(self, version, prefix=""):
        self.write(f"{prefix}{LIBRARIES}/libnvidia-ml.so.{version}")
        self.link(f"{prefix}{LIBRARIES}/libnvidia-ml.so.1", f"libnvidia-ml.so.{version}")

    def module(self, version, kernel=KERNEL, name="updates/dkms/nvidia.ko", pack=bytes):
        self.write(f"/boot/vmlinuz-{kernel}")
        self.write(f"/lib/modules/{kernel}/{name}", pack(f"\x7fELF\0srcversion=123.4\0version={version}\0".encode()))

    def healthy(self, version="550.90.07"):
        self.write("/proc/sys/kernel/osrelease", KERNEL + "\n")
        self.pci("0000:4b:00.0", driver="nvidia")
        self.loaded(version)
        self.library(version)
        self.module(version)
        for name in ("nvidia-driver-550", "nvidia-dkms-550", "libnvidia-compute-550"):
            self.package(name, f"{version}-0ubuntu1")
        return self

    def apt_list(self, key="Unattended-Upgrade::Package-Blacklist"):
        """A list as the real apt-config merges it."""
        output = subprocess.check_output(
            ["apt-config", "dump", "--no-empty", "--format", "%v%n", key],
            env={**os.environ, "APT_CONFIG": str(self.at("/apt-root.conf"))},
            text=True,
        )
        return output.splitlines()

    def contents(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

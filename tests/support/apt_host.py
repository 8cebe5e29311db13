"""A throwaway Debian root with the real apt and dpkg, in which the host modules run as they do on a node."""

import contextlib
import json
import shutil
import uuid
from pathlib import Path

import ansible

from lab.debs import build_repository, write_files
from lab.machine import chroot
from lab.roots import throwaway_root

PLUGINS = Path(__file__).resolve().parents[2] / "plugins"
SNAPSHOT = "/var/lib/gpuops-nvidia/snapshot"
KERNEL_PAUSE = "/etc/apt/apt.conf.d/99zzz-gpuops-nvidia-snapshot"
BLOCK = "/etc/modprobe.d/gpuops-nvidia-block.conf"

# Asks the system's own tools, and none of the collection's readers.
STATE = r"""
dpkg-query -W -f 'package ${Package}:${Architecture} ${Version} ${Status}\n' | grep -v not-installed
apt-mark showauto | sed 's/^/auto /'
find /etc /usr /boot -name __pycache__ -prune -o -type l -printf 'link %p %l\n' -o -type f -printf 'file %p %m\n'
find /etc /usr/share/nvidia -type f ! -name ld.so.cache -exec sha256sum {} + 2>/dev/null || true
"""


class AptHost:
    def __init__(self, root):
        self.root = root
        self.python = "python3"
        self._repositories = 0
        self._boot = ""
        shutil.copytree(PLUGINS, root / "opt/python/collection", ignore=shutil.ignore_patterns("__pycache__"))
        core = Path(ansible.__file__).parent
        shutil.copytree(core / "module_utils", root / "opt/python/ansible/module_utils")
        shutil.copy(core / "release.py", root / "opt/python/ansible")
        (root / "opt/python/ansible/__init__.py").touch()

    def sh(self, script, check=True):
        return chroot(self.root, script, check).stdout

    def path(self, path):
        return self.root / path.lstrip("/")

    def write(self, files):
        write_files(self.root, files)

    def offer(self, debs, security=False):
        self._repositories += 1
        folder = f"/srv/repository/{self._repositories}"
        build_repository(debs, self.path(folder), security)
        self.sh(f"echo 'deb [trusted=yes] copy:{folder} ./' >>/etc/apt/sources.list; apt-get update")

    def install(self, debs, manual=None):
        """Install them all. Those that `manual` doesn't name count as pulled in."""
        self.offer(debs)
        names = [f"{deb.name}:{deb.arch}" if deb.arch else deb.name for deb in debs]
        automatic = " ".join(name for name in names if manual is not None and name not in manual)
        marks = f"apt-mark auto {automatic}" if automatic else ""
        self.sh(f"apt-get install --yes {' '.join(names)}\napt-get clean\n{marks}")

    def boot(self, kernel):
        """From now on, modules see this kernel and a new boot ID."""
        self.write({"/tmp/osrelease": kernel, "/tmp/boot_id": str(uuid.uuid4())})
        self.sh("rm -f /run/reboot-required* /run/gpuops-nvidia-compiles-*")
        self._boot = "mount --bind /tmp/osrelease /proc/sys/kernel/osrelease\n"
        self._boot += "mount --bind /tmp/boot_id /proc/sys/kernel/random/boot_id\n"

    def lose_repositories(self):
        """apt's lists still name them, as after a mirror has dropped a version."""
        shutil.rmtree(self.path("/srv/repository"))

    def packages(self):
        lines = self.sh("dpkg-query -W -f '${Package} ${db:Status-Status}\\n'").splitlines()
        return {line.split()[0] for line in lines if not line.endswith("not-installed")}

    def state(self):
        return {line for line in self.sh(STATE).splitlines() if KERNEL_PAUSE not in line}

    def command(self, module, check_mode=False, **arguments):
        """A shell command that runs the module."""
        text = json.dumps({"ANSIBLE_MODULE_ARGS": {**arguments, "_ansible_check_mode": check_mode}})
        name = f"/tmp/arguments-{len(list(self.path('/tmp').iterdir()))}.json"
        self.write({name: text})
        return f"env PYTHONPATH=/opt/python {self.python} -m collection.modules.{module} {name}"

    def call(self, module, before="", fails=False, **arguments):
        """`before` is shell code that shares the module's process namespace."""
        process = chroot(self.root, f"{self._boot}{before}\n{self.command(module, **arguments)}", check=False)
        assert process.stdout.strip().endswith("}"), process.stdout + process.stderr
        result = json.loads(process.stdout.strip().splitlines()[-1])
        assert bool(result.get("failed")) == fails, result.get("msg", result)
        return result

    def purge(self, **arguments):
        return self.call("nvidia_driver_purge", **arguments)

    def snapshot(self, operation, **arguments):
        return self.call("nvidia_driver_snapshot", operation=operation, **arguments)

    def manifest(self):
        return json.loads(self.path(f"{SNAPSHOT}/manifest.json").read_text())["snapshot"]


@contextlib.contextmanager
def apt_host(image=None):
    with throwaway_root(image) as root:
        yield AptHost(root)


def ids(result):
    return sorted(problem["id"] for problem in result["problems"])

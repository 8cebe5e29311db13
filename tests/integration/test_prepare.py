"""The prepare playbook against the real apt and unattended-upgrades, in throwaway roots."""

import json
import shutil
from dataclasses import replace

import pytest

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.families import kernel_patterns
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.snapshot import kernel_pause
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.snapshot.store import SavedPackage, Snapshot
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import System
from lab.debs import Deb, build_repository
from lab.downloads import debian_image
from lab.machine import chroot, write
from lab.roots import throwaway_root
from support.apt_host import AptHost
from support.host_tree import driver_facts, run_ansible

DROP_IN = "etc/apt/apt.conf.d/zz-gpuops-nvidia"
SAVED = Snapshot("", "", ["driver"], "550.90.07", None, "6.8.0-40-generic", [], [], [], [], [], {}, 0)
SECURITY = "origin=Debian,label=Debian-Security"  # of whichever release the root is


class Host:
    """A root with the repositories `old` and `security`. Ansible reaches it through a Python that starts inside it."""

    def __init__(self, root, folder, old, security):
        self.root, self.inventory = root, folder / "hosts.json"
        build_repository([Deb("site-tools", "1"), *old], root / "repo/old")
        build_repository([Deb("site-tools", "2"), *security], root / "repo/security", security=True)
        write(root / "etc/apt/apt.conf.d/60origins", f'Unattended-Upgrade::Origins-Pattern:: "{SECURITY}";\n')
        self.add_source("old")
        chroot(root, f"apt-get install --yes site-tools {' '.join(deb.name for deb in old)}")
        self.add_source("security")
        python = folder / "python"
        write(python, f"#!/bin/sh\nexec unshare --mount --pid --fork --root={root} --mount-proc /usr/bin/python3\n")
        variables = {
            "ansible_connection": "local",
            "ansible_pipelining": True,
            "ansible_python_interpreter": str(python),
        }
        write(self.inventory, json.dumps({"gpu_nodes": {"hosts": {"node": variables}}}))

    def add_source(self, name):
        write(self.root / f"etc/apt/sources.list.d/{name}.list", f"deb [trusted=yes] file:/repo/{name} ./\n")
        chroot(self.root, "apt-get update")

    def prepare(self, *arguments):
        return run_ansible("ansible-playbook", self.inventory, "gpuops.nvidia.prepare", *arguments)

    def facts(self):
        facts = driver_facts(self.inventory, "node")
        assert facts["unread"] == {}
        return facts

    def versions(self):
        return dict(
            line.split() for line in chroot(self.root, "dpkg-query -W -f '${Package} ${Version}\n'").stdout.splitlines()
        )

    def nightly_run(self):
        """The packages that unattended-upgrades moves or adds."""
        before = self.versions()
        chroot(self.root, "unattended-upgrade --no-minimal-upgrade-steps")
        return {name for name, version in self.versions().items() if before.get(name) != version}


@pytest.mark.slow
def test_debians_real_driver_moves_without_prepare_and_stays_with_it(tmp_path):
    with throwaway_root(debian_image() / "root") as root:
        host = Host(root, tmp_path, [], [])
        shutil.copytree(debian_image() / "security", root / "repo/driver")
        host.add_source("driver")
        start = host.facts()
        assert start["install_method"] == "apt"
        assert {package["name"] for package in start["packages"] if package["kind"] == "unknown"} == set()

        host.prepare()
        assert host.facts()["unattended_upgrades"]["uncovered"] == []
        assert host.nightly_run() == {"site-tools"}

        host.prepare("-e", "unattended_upgrades_state=absent")
        moved = host.nightly_run()
        assert {"nvidia-driver", "libcuda1", "firmware-nvidia-gsp"} <= moved
        assert moved <= set(start["unattended_upgrades"]["uncovered"])

        end = host.facts()
        upgrade = end["unattended_upgrades"]["upgrades"][-1]
        assert upgrade["unattended"]
        assert upgrade["from_version"] == start["versions"]["library"] != end["versions"]["library"]
        assert upgrade["to_version"] == end["versions"]["library"]


def precompiled(abi):
    """Ubuntu's arrangement: metapackages that follow the newest kernel, and a module package for each kernel."""
    image, module = f"linux-image-6.8.0-{abi}-generic", f"linux-modules-nvidia-550-6.8.0-{abi}-generic"
    version = f"6.8.0-{abi}"
    return [
        Deb(image, version),
        Deb(module, version, image),
        Deb("linux-image-generic", version, image),
        Deb("linux-modules-nvidia-550-generic", version, module),
    ]


def test_the_kernel_waits_for_a_precompiled_module(tmp_path):
    with throwaway_root() as root:
        host = Host(root, tmp_path, precompiled(40), precompiled(45))
        assert '+    "nvidia-.*";' in host.prepare("--check", "--diff")
        assert not (root / DROP_IN).exists()

        assert "Kernel updates, also security fixes, are withheld" in host.prepare("--tags", "unattended-upgrades")
        assert "changed=0" in host.prepare()
        assert host.nightly_run() == {"site-tools"}

        assert "a new kernel will have no driver" in host.prepare("-e", "unattended_upgrades_withhold_kernel=never")
        assert host.nightly_run() == {"linux-image-generic", "linux-image-6.8.0-45-generic"}


def kernel(abi):
    image, headers = (f"linux-{part}-6.8.0-{abi}-generic" for part in ("image", "headers"))
    version = f"6.8.0-{abi}"
    metapackages = [Deb("linux-image-generic", version, image), Deb("linux-headers-generic", version, headers)]
    return [Deb(image, version), Deb(headers, version), *metapackages]


def test_the_kernel_waits_until_its_headers_come_with_it(tmp_path):
    with throwaway_root() as root:
        host = Host(root, tmp_path, [*kernel(40)[:3], Deb("nvidia-dkms-550", "1")], kernel(45))
        node = AptHost(root)
        assert "Install linux-headers-generic" in node.call("apt_blacklist")["msg"]
        assert host.nightly_run() == {"site-tools"}

        node.offer(kernel(40))
        node.sh("apt-get install --yes linux-headers-generic=6.8.0-40")
        assert not node.call("apt_blacklist")["kernel_withheld"]
        assert host.nightly_run() == {deb.name for deb in kernel(45)}


def test_kernel_fixes_are_withheld_only_for_a_driver_or_a_way_back(tmp_path):
    newer_series = [
        Deb("linux-image-6.14.0-1-generic", "6.14.0-1"),
        Deb("linux-image-oem", "2", "linux-image-6.14.0-1-generic"),
    ]
    with throwaway_root() as root:
        host = Host(
            root,
            tmp_path,
            [*kernel(40), Deb("linux-image-oem", "1"), Deb("linux-headers-oem", "1")],
            [*kernel(45), *newer_series],
        )
        system, snapshot = (
            System(root=str(root)),
            replace(SAVED, packages=[SavedPackage("nvidia-dkms-550", "1", "removed", False, False)]),
        )
        assert kernel_pause.patterns(system, replace(snapshot, components=["toolkit"])) == []
        assert kernel_pause.patterns(system, SAVED) == kernel_patterns()
        kernel_pause.write(system, kernel_pause.patterns(system, snapshot))
        assert host.nightly_run() == {"site-tools", *(deb.name for deb in kernel(45))}

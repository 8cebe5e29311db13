"""Every example, run as it is written. On one lab, each goes on from the one before."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpuops.nvidia.plugins.inventory import gpu_nodes
from support import examples, installs
from support.playbooks import play
from support.toolboxes import ROOT, call

EXAMPLES = examples.playbooks()
CONFIG = "/etc/containerd/config.toml"
BLACKLIST = "apt-config dump Unattended-Upgrade::Package-Blacklist"
NO_DRIVER = "! dpkg -s nvidia-utils-570 && ! dpkg -s nvidia-utils-580"
# For each lab: an example, what it takes for granted on the node, and what must hold there afterwards.
LABS = {
    "standalone": [
        ("nvidia_driver_facts", "mkdir /mnt/image && mount --bind / /mnt/image", "umount /mnt/image"),
        ("docs/playbooks.md:3", "", ""),
        ("apt_blacklist", "", f"{BLACKLIST} | grep postgresql- && ! {BLACKLIST} | grep nvidia-"),
        ("docs/playbooks.md:4", "", f"{BLACKLIST} | grep postgresql- && {BLACKLIST} | grep nvidia-"),
        ("roles/unattended_upgrades/README.md:1", "", f"{BLACKLIST} | grep mlnx-ofed"),
        ("gpu_preflight", "", ""),
        ("gpu_status", "", ""),
        ("gpu_diagnose", "", ""),
        ("gpu_verify", "", ""),
        ("roles/gpu/README.md:1", "", ""),
        ("gpu_snapshots", "", ""),
        ("gpu_run", "", ""),
        ("gpu_reading", "", ""),
        ("host_rehearsal", "", ""),
        ("host_turn", "", "grep 5f0c2d /var/lib/gpuops-nvidia/turn"),
        ("docs/playbooks.md:5", "", ""),
        ("gpu_operator_migrate", "", NO_DRIVER),
        ("docs/playbooks.md:2", "", NO_DRIVER),
        ("docs/playbooks.md:1", "", NO_DRIVER),
        ("roles/gpu_operator/README.md:1", "", "grep 580.126.20 /sys/module/nvidia/version"),
    ],
    "bare": [
        ("nvidia_container_toolkit", "", "dpkg -s nvidia-container-toolkit | grep 'Version: 1.17.8'"),
        ("container_runtime_step", "", ""),
        (
            "container_runtime",
            f"mkdir -p /var/backups/gpu-node && cp --parents {CONFIG} /var/backups/gpu-node",
            f"grep -r 'default_runtime_name = .nvidia' {Path(CONFIG).parent}",
        ),
        ("roles/device_plugin/README.md:1", "", ""),
        ("nvidia_driver_snapshot", "", "! test -e /var/lib/gpuops-nvidia/snapshot/manifest.json"),
    ],
    "bare, again": [
        ("nvidia_driver_repair", "", "dpkg -s nvidia-utils-580"),
        ("host_reboot", "", "grep 580.105.08 /sys/module/nvidia/version"),
        ("nvidia_host_patch", "", "dpkg -s site-tools | grep 'Version: 1.0-1'"),
        ("roles/host_patch/README.md:1", "", "dpkg -s site-tools | grep 'Version: 1.0-2'"),
        ("nvidia_driver_purge", "", NO_DRIVER),
        ("roles/host_driver_purge/README.md:1", "", "! test -e /sys/module/nvidia"),
    ],
    "mig-mixed": [("nvidia_mig_layout", "", "nvidia-smi -L | grep 3g.40gb")],
}


def test_every_example_has_a_place_below():
    assert {name for steps in LABS.values() for name, *_ in steps} == set(EXAMPLES)
    assert EXAMPLES["docs/playbooks.md:2"] == EXAMPLES["gpu_operator_migrate"]


@pytest.fixture(scope="module")
def lab_for(start_lab):
    running = {}

    def find(name):
        if name not in running:
            running.clear()
            running[name] = start_lab(name.partition(",")[0], nodes=1)
        return running[name]

    return find


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.examples
@pytest.mark.parametrize(
    ("scenario", "name", "before", "after"),
    [pytest.param(scenario, *step, id=step[0]) for scenario, steps in LABS.items() for step in steps],
)
def test_it_runs(lab_for, tmp_path, scenario, name, before, after):
    node = lab_for(scenario).node("gpu-1")
    node.run(before or ":")
    (tmp_path / "example.yml").write_text(json.dumps(EXAMPLES[name]))
    confirmed = {"gpu_confirm": True} if "gpu_operator_migrate" in str(EXAMPLES[name]) else {}
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/production").symlink_to(lab_for(scenario).kubeconfig)
    assert "ok=" in play(tmp_path / "example.yml", environment={"HOME": str(tmp_path)}, **confirmed).output
    node.run(after or ":")


@pytest.mark.slow
@pytest.mark.examples
def test_the_inventories_list_the_gpu_node(api_server, tmp_path):
    node = {"metadata": {"name": "gpu-1", "labels": {"nvidia.com/gpu.present": "true", "node.type": "l40s"}}}
    api_server.api().create("/api/v1/nodes", node)
    (tmp_path / ".kube").mkdir()
    for name in ("config", "production"):
        (tmp_path / ".kube" / name).symlink_to(api_server.kubeconfig)
    written = examples.fenced(ROOT / "docs/inventory.md", "yaml")
    for source in (*yaml.safe_load_all(gpu_nodes.EXAMPLES), *map(yaml.safe_load, written)):
        (tmp_path / "gpu_nodes.yml").write_text(yaml.safe_dump(source))
        command = ("ansible-inventory", "-i", "gpu_nodes.yml", "--graph", "gpu_nodes")
        tools, collections = Path(sys.executable).parent, ROOT / ".venv/collections"
        assert "--gpu-1" in call(tools, *command, cwd=tmp_path, ANSIBLE_COLLECTIONS_PATH=collections)


@pytest.mark.slow
@pytest.mark.examples
@pytest.mark.parametrize("source", ["git", "tarball"])
def test_the_install_page_works_as_typed(tmp_path, source):
    venv, from_git, build, from_tarball, libraries, _run = examples.fenced(ROOT / "docs/install.md", "sh")
    python, clone = Path(sys.base_prefix, "bin"), installs.repository(Path(sys.executable).parent, tmp_path)
    install = from_git.replace(installs.PLACEHOLDER, clone.as_uri())
    if source == "tarball":
        install = f"cd {clone}\n{build}mv *.tar.gz ~ && cd\n{from_tarball}"
    proof = "ansible-playbook gpuops.nvidia.migrate --syntax-check && python -c 'import jmespath, kubernetes, tomlkit'"
    call(python, "bash", "-ec", venv + install + libraries + proof, cwd=tmp_path, **installs.pip_settings())

"""Restores after the operator's toolkit, the purge or an administrator has been at the files."""

import json
import tomllib

import pytest
import tomlkit

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError
from support.runtime_layouts import (
    CRI,
    DAEMON,
    DROP_IN,
    HOOK,
    K3S,
    LAYOUTS,
    MICROK8S,
    OPERATOR,
    ROOT,
    SECRET,
    drop_in,
    handler,
    importing,
    registry,
)
from support.runtime_node import Node, problem_ids


def reset_node(root, name):
    node = Node(root, LAYOUTS[name].before())
    saved = node.save()
    node.run("absent")
    return node, saved


def operator_arrives(node, version=2):
    """Its toolkit writes the root file anew, without comments, and copies the CRI settings into its drop-in."""
    root = tomllib.loads(node.files()[ROOT]) | {"imports": ["/etc/containerd/conf.d/*.toml"]}
    node.write({ROOT: tomlkit.dumps(root), DROP_IN: drop_in(version, OPERATOR) + registry(version)})


@pytest.mark.parametrize("stopped_gracefully", [False, True])
@pytest.mark.parametrize("name", ["containerd-2", "containerd-3", "drop-in-2", "drop-in-with-all-settings"])
def test_the_operators_traces_go(tmp_path, name, stopped_gracefully):
    node, saved = reset_node(tmp_path, name)
    operator_arrives(node, node.facts().config_version)
    node.write({"/run/containers/oci/hooks.d/oci-nvidia-hook.json": HOOK.format("/usr/local/nvidia/toolkit")})
    if stopped_gracefully:
        node.path(DROP_IN).unlink()
    result = node.run("restored", saved=saved)
    assert node.files() == LAYOUTS[name].before()
    assert SECRET not in json.dumps(result)


def test_an_older_toolkits_entries_in_the_root_file_go(tmp_path):
    node, saved = reset_node(tmp_path, "containerd-2")
    root = node.files()[ROOT].replace('"runc"', '"nvidia"')
    node.write({ROOT: root + handler(2, "nvidia", OPERATOR) + handler(2, "nvidia-cdi", f"{OPERATOR}.cdi")})
    node.run("restored", saved=saved)
    assert node.files() == saved


@pytest.mark.parametrize("name", ["k3s", "k3s-flag"])
def test_k3s_goes_back_to_the_hosts_toolkit(tmp_path, name):
    node, saved = reset_node(tmp_path, name)
    node.write({f"{K3S}/config.toml": "version = 3\n" + handler(3, "nvidia", OPERATOR), OPERATOR: "#!/bin/sh\n"})
    assert node.run("restored", saved=saved)["restarted"] == ["k3s-agent"]
    assert node.save() == saved
    assert not node.path(OPERATOR).exists()


def test_microk8s_gets_its_placeholder_back(tmp_path):
    node, saved = reset_node(tmp_path, "microk8s")
    node.write({f"{MICROK8S}/containerd.toml": node.files()[f"{MICROK8S}/containerd-template.toml"]})
    node.run("restored", saved=saved)
    assert node.save() == saved


def test_an_import_stays_that_another_drop_in_needs(tmp_path):
    node, saved = reset_node(tmp_path, "containerd-2")
    operator_arrives(node)
    mine = "/etc/containerd/conf.d/mine.toml"
    node.write({mine: "version = 2\noom_score = -999\n"})
    node.run("restored", saved=saved)
    assert node.facts().config_files == [ROOT, mine]
    assert [found.owner for found in node.facts().handlers] == ["host"]


def test_a_changed_password_stays(tmp_path):
    node, saved = reset_node(tmp_path, "containerd-2")
    node.write({ROOT: node.files()[ROOT].replace(SECRET, "rotated")})
    node.run("restored", saved=saved)
    assert tomllib.loads(node.files()[ROOT]) == tomllib.loads(saved[ROOT].replace(SECRET, "rotated"))


def test_entries_follow_the_file_to_a_newer_version(tmp_path):
    node, saved = reset_node(tmp_path, "containerd-2")
    node.write({ROOT: importing(3)})
    node.run("restored", saved=saved)
    assert CRI[2] not in node.files()[ROOT]
    assert (node.facts().config_version, node.facts().default_is_nvidia) == (3, True)


def test_dockers_file_comes_back_after_the_purge_took_it(tmp_path):
    node, saved = reset_node(tmp_path, "docker-beside")
    node.path(DAEMON).unlink()
    node.run("restored", saved=saved)
    assert node.files() == saved
    assert node.path(DAEMON).stat().st_mode & 0o077 == 0


def test_a_drop_in_without_nvidia_that_was_deleted_since_stays_deleted(tmp_path):
    mirror = "/etc/containerd/conf.d/mirror.toml"
    node = Node(tmp_path, {ROOT: importing(2), mirror: "version = 2\n" + registry(2)})
    saved = node.save()
    node.path(mirror).unlink()
    assert not node.run("restored", saved=saved)["changed"]


def test_a_command_line_that_was_edited_since_is_refused(tmp_path):
    node, saved = reset_node(tmp_path, "docker-override")
    node.write({path: node.files()[path].replace("dockerd", "dockerd --debug") for path in saved})
    before = node.files()
    assert problem_ids(node.run("restored", saved=saved)) == ["runtime-restore-conflict"]
    assert node.files() == before


def test_a_folder_is_restored_without_its_other_files(tmp_path):
    node, saved = reset_node(tmp_path / "node", "drop-in-2")
    snapshot = Node(tmp_path / "saved", {**saved, "/etc/modprobe.d/nvidia.conf": "options nvidia\n"})
    snapshot.path(DROP_IN).chmod(0o640)
    node.run("restored", saved_dir=str(snapshot.root))
    assert node.files() == saved
    assert node.path(DROP_IN).stat().st_mode & 0o777 == 0o640


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(HostError, match="not a folder"):
        Node(tmp_path, {}).run("restored", saved_dir=str(tmp_path / "gone"))

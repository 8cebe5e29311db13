"""k3s and RKE2: the config file that the service really reads."""

import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime.actor import PENDING
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime.files import Files
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime.units import read_command
from support.runtime_layouts import K3S, K3S_BASE, OPERATOR, SECRET, WANTS, default, drop_in
from support.runtime_node import Node, problem_ids

UNIT = "/etc/systemd/system/k3s-agent.service"
USUAL, MOVED = "/etc/rancher/k3s/config.yaml", "/srv/k3s/agent.conf"
NVIDIA = f"token: {SECRET}\ndefault-runtime: nvidia\n"


def unit(arguments="", before=""):
    start = f"ExecStart=/usr/local/bin/k3s \\\n    agent \\\n\t{arguments} \\\n\n"
    return {UNIT: f"[Service]\nExecStartPre=/bin/sh -c true\n{before}\n{start}"}


@pytest.mark.parametrize(
    "files",
    [
        unit(f"'--config' \\\n\t'{MOVED}'"),
        unit(f"--config={MOVED}"),
        unit(f"-c {MOVED}"),
        unit(f"-c={MOVED} --config {USUAL}"),
        unit("-c agent.conf", "WorkingDirectory=/srv/k3s"),
        unit(f"-c {USUAL}", f'Environment="A=b c" K3S_CONFIG_FILE={MOVED}'),
        unit("--config ${DIR}/agent.conf", "Environment=DIR=/srv/k3s"),
        {
            **unit("", f"EnvironmentFile=-/etc/default/%N\nEnvironment=K3S_CONFIG_FILE={USUAL}"),
            "/etc/default/k3s-agent": f"K3S_TOKEN='{SECRET}'\nK3S_CONFIG_FILE='{MOVED}'\n#K3S_CONFIG_FILE=/old\n",
        },
        {**unit("$ARGS", f"EnvironmentFile={UNIT}.env"), f"{UNIT}.env": f'ARGS="--debug -c {MOVED}"\n'},
        {**unit(f"-c {USUAL}"), f"{UNIT}.d/a.conf": f"[Service]\nExecStart=\nExecStart=/bin/k3s agent -c {MOVED}\n"},
        {UNIT: f"[Service]\nExecStart=/bin/sh -c 'exec k3s agent -c {MOVED}'\n"},
    ],
)
def test_the_named_file_is_reset_and_restored_and_the_usual_one_left(tmp_path, files):
    start = {**K3S_BASE, **files, MOVED: NVIDIA, USUAL: NVIDIA}
    node = Node(tmp_path, start)
    saved = node.save()
    assert node.run("absent")["problems"] == []
    assert node.files() == {**start, MOVED: f"token: {SECRET}\n"}
    assert node.run("restored", saved=saved)["problems"] == []
    assert node.files() == start


def test_rke2_has_its_own_variable_and_the_file_may_move_the_data(tmp_path):
    service = "/usr/local/lib/systemd/system/rke2-agent"
    files = {
        f"{WANTS}/rke2-agent.service": "",
        f"{service}.service": "EnvironmentFile=-/usr/local/lib/systemd/system/%N.env\nExecStart=/bin/rke2 agent\n",
        f"{service}.env": f"RKE2_CONFIG_FILE={MOVED}\n",
        f"{MOVED}.d/a.YML": "data-dir: /old\n",
        f"{MOVED}.d/b.yaml": "data-dir: /data\n",
    }
    assert Node(tmp_path, files).facts().config_path == "/data/agent/etc/containerd/config.toml"


@pytest.mark.parametrize("files", [unit("-d /data"), unit("", "Environment=K3S_DATA_DIR=/data")])
def test_the_other_ways_to_move_the_data(tmp_path, files):
    assert Node(tmp_path, {**K3S_BASE, **files}).facts().config_path == "/data/agent/etc/containerd/config.toml"


def test_the_flag_is_taken_out_of_an_environment_file(tmp_path):
    arguments = {"/etc/k3s.env": 'ARGS="--debug --default-runtime nvidia"\n'}
    node = Node(tmp_path, {**K3S_BASE, **unit("$ARGS", "EnvironmentFile=/etc/k3s.env"), **arguments})
    node.run("absent")
    assert node.files()["/etc/k3s.env"] == 'ARGS="--debug"\n'


def test_a_new_default_goes_into_the_named_file(tmp_path):
    node = Node(tmp_path, {**K3S_BASE, **unit(f"-c {MOVED}"), f"{K3S}/config.toml": "version = 3\n"})
    assert [change["path"] for change in node.run("default")["changes"]] == [MOVED]
    assert node.facts().default_is_nvidia
    node.write(unit("-c https://config.example/k3s.yaml"))
    assert problem_ids(node.run("default")) == ["runtime-unsupported"]


@pytest.mark.parametrize(
    "files",
    [
        {UNIT: "ExecStart=/usr/local/bin/start-k3s.sh\n", MOVED: NVIDIA},
        {**unit(f"-c https://me:{SECRET}@config.example/k3s.yaml"), USUAL: NVIDIA},
        {"/lib/systemd/system/k3s-agent.service": "ExecStart=/bin/k3s agent --default-runtime nvidia\n", USUAL: NVIDIA},
    ],
)
def test_a_default_that_no_file_explains_is_refused_until_one_does(tmp_path, files):
    node = Node(tmp_path, {**K3S_BASE, **files})
    result = node.run("absent", check=True)
    assert problem_ids(result) == ["runtime-unsupported"]
    assert SECRET not in str(result) + str(node.facts())
    node.write({**unit(), USUAL: NVIDIA})
    assert [change["path"] for change in node.run("absent", check=True)["changes"]] == [USUAL]


@pytest.mark.parametrize(
    "files",
    [
        {PENDING: '{"services": ["k3s-agent"]}'},
        {f"{K3S}/config.toml": drop_in(3, OPERATOR)},
        {f"{K3S}/config-v3.toml.tmpl": '{{ template "base" . }}\n' + default(3, "nvidia")},
    ],
    ids=["our-restart-is-owed", "the-operators", "in-a-template"],
)
def test_other_explanations_count(tmp_path, files):
    assert Node(tmp_path, {**K3S_BASE, **files}).run("absent", check=True)["problems"] == []


@given(st.lists(st.text("ab-=/ '\"", min_size=1, max_size=6), max_size=5), st.text(max_size=40))
def test_a_command_line_is_read_back_and_no_text_raises(words, noise):
    with tempfile.TemporaryDirectory() as root:
        node = Node(Path(root), unit(" \\\n".join(map(shlex.quote, words))))
        assert read_command(Files(node.system), "k3s-agent").words == ["/usr/local/bin/k3s", "agent", *words]
        node.write({**K3S_BASE, **unit(noise, f"Environment={noise}\nEnvironmentFile={noise}")})
        node.facts()

"""What a reset decides, and what it refuses."""

import tomllib

import pytest

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime import actor
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.runtime.task import Options, converge
from support.runtime_layouts import (
    CDI,
    DAEMON,
    DROP_IN,
    K3S,
    K3S_BASE,
    OPERATOR,
    ROOT,
    SECRET,
    default,
    drop_in,
    handler,
    importing,
    kubelet,
)
from support.runtime_node import TOOLKIT, Node, problem_ids

TEMPLATE = f"{K3S}/config.toml.tmpl"
BASE = '{{ template "base" . }}\n'
WITH_CRUN = drop_in(2) + handler(2, "runc") + handler(2, "crun", "/usr/bin/crun")


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({ROOT: WITH_CRUN}, {}, "runc"),
        ({ROOT: WITH_CRUN}, {"default_handler": "crun"}, "crun"),
        ({ROOT: WITH_CRUN, f"{ROOT}.bak": "version = 2\n" + default(2, "crun")}, {}, "crun"),
        ({ROOT: WITH_CRUN, f"{ROOT}.bak": "version = 2\n" + default(2, "long-gone")}, {}, "runc"),
        ({ROOT: drop_in(2) + handler(2, "crun", "/usr/bin/crun")}, {}, "crun"),
        ({ROOT: drop_in(2) + handler(2, "kata", "/usr/bin/kata")}, {}, "runc"),
        ({ROOT: importing(2, name="crun"), DROP_IN: drop_in(2)}, {}, "crun"),
    ],
)
def test_the_earlier_default_comes_back(tmp_path, files, options, expected):
    node = Node(tmp_path, files)
    assert node.run("absent", **options)["problems"] == []
    assert node.facts().default_handler == expected


@pytest.mark.parametrize(
    "files", [{ROOT: drop_in(2)}, {ROOT: 'version = 2\nimports = ["conf.d/*"]\n', DROP_IN: drop_in(2)}]
)
def test_a_missing_runc_is_defined_with_the_same_cgroup_driver(tmp_path, files):
    node = Node(tmp_path, files)
    saved = node.save()
    node.run("absent")
    facts = node.facts()
    assert (facts.default_handler, facts.systemd_cgroup, facts.handlers) == ("runc", True, [])
    node.run("restored", saved=saved)
    assert node.files() == files


def test_a_default_whose_handler_is_gone_is_reset(tmp_path):
    node = Node(tmp_path, {ROOT: "version = 2\n" + default(2, "nvidia"), DAEMON: '{"default-runtime": "nvidia"}'})
    node.run("absent")
    assert (node.facts().default_handler, node.facts().docker.default) == ("runc", "runc")


def test_the_operators_entries_stay_beside_the_hosts(tmp_path):
    root = importing(2, name="runc").replace('"runc"', '"nvidia"') + handler(2, "nvidia", TOOLKIT)
    node = Node(tmp_path, {ROOT: root, DROP_IN: drop_in(2, OPERATOR)})
    assert [change["path"] for change in node.run("absent")["changes"]] == [ROOT]
    assert [(found.name, found.owner) for found in node.facts().handlers] == [("nvidia", "operator")]
    assert node.facts().default_handler == "nvidia"


@pytest.mark.parametrize(
    "body",
    [
        f'runtimes = {{ runc = {{ runtime_type = "r" }}, nvidia = {{ options = {{ BinaryName = "{TOOLKIT}" }} }} }}\n',
        f'runtimes.nvidia.runtime_type = "r"\nruntimes.runc.runtime_type = "r"\n'
        f'runtimes.nvidia.options.BinaryName = "{TOOLKIT}"\n',
    ],
    ids=["inline", "dotted"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_other_spellings_of_toml(tmp_path, body, newline):
    node = Node(tmp_path, {ROOT: ("version = 2\n" + default(2, "nvidia") + body).replace("\n", newline)})
    assert node.run("absent")["problems"] == []
    cri = tomllib.loads(node.files()[ROOT])["plugins"]["io.containerd.grpc.v1.cri"]
    assert cri == {"containerd": {"default_runtime_name": "runc", "runtimes": {"runc": {"runtime_type": "r"}}}}


def test_bytes_that_are_not_utf8_and_the_mode_stay(tmp_path):
    node = Node(tmp_path, {ROOT: "# caf\udce9\n" + drop_in(2)})
    node.path(ROOT).chmod(0o640)
    assert node.run("absent")["changed"]
    assert node.path(ROOT).read_bytes().startswith(b"# caf\xe9\n")
    assert node.path(ROOT).stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("problem", "files"),
    [
        ("runtime-config-unreadable", {ROOT: f'password = "{SECRET}\n'}),
        ("runtime-config-unreadable", {ROOT: drop_in(2), DAEMON: f'{{"a": "{SECRET}",}}'}),
        ("runtime-config-unreadable", {ROOT: "imports = 3\n" + drop_in(2)}),
        ("runtime-unsupported", {ROOT: drop_in(2).replace("version = 2", "version = 5")}),
        ("runtime-unsupported", {ROOT: drop_in(2), **kubelet("/run/isulad.sock")}),
        ("runtime-unsupported", {ROOT: 'disabled_plugins = ["cri"]\n', **kubelet("/run/containerd/containerd.sock")}),
        ("runtime-cgroup-mismatch", {ROOT: drop_in(2) + handler(2, "runc", systemd="false")}),
        ("runtime-config-unsafe", {**K3S_BASE, "/etc/rancher/k3s/config.yaml": f"token: [{SECRET}\n"}),
        ("runtime-config-unsafe", {**K3S_BASE, "/etc/rancher/k3s/config.yaml": "{default-runtime: nvidia}\n"}),
        (
            "runtime-template-unsafe",
            {**K3S_BASE, TEMPLATE: BASE + handler(2, "gpu", TOOLKIT, systemd="{{ .Systemd }}")},
        ),
        ("runtime-template-unsafe", {**K3S_BASE, TEMPLATE: f'{{{{ $binary := "{TOOLKIT}" }}}}\n'}),
        ("runtime-template-unsafe", {**K3S_BASE, TEMPLATE: drop_in(2)}),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, problem, files):
    files = {**files, "/etc/cdi/nvidia.yaml": CDI.format("nvidia.com")}
    node = Node(tmp_path, files)
    rehearsal, result = node.run("absent", check=True), node.run("absent")
    assert problem_ids(rehearsal) == problem_ids(result) == [problem]
    assert "failed" not in rehearsal
    assert result["failed"]
    assert SECRET not in repr(result)
    assert node.files() == files


def test_an_unknown_default_handler_is_refused(tmp_path):
    assert problem_ids(Node(tmp_path, {ROOT: drop_in(2)}).run("absent", default_handler="typo")) == [
        "runtime-default-unusable"
    ]


def test_a_file_that_changes_under_the_task_is_not_overwritten(tmp_path):
    node = Node(tmp_path, {ROOT: drop_in(2)})

    def step(request):
        if request["step"] == "apply":
            node.write({ROOT: drop_in(3)})
        return node.step(request)

    assert problem_ids(converge(Options("absent"), step, False)) == ["runtime-config-changed"]
    assert node.files() == {ROOT: drop_in(3)}


def test_a_newer_record_is_refused(tmp_path):
    with pytest.raises(HostError, match="newer release"):
        Node(tmp_path, {ROOT: drop_in(2), actor.PENDING: '{"version": 2}'}).run("absent")


@pytest.mark.parametrize(
    ("problem", "files"),
    [("runtime-operator-owned", {ROOT: drop_in(2, OPERATOR)}), ("runtime-unsupported", {})],
)
def test_the_default_is_not_set_where_it_cannot_work(tmp_path, problem, files):
    assert problem_ids(Node(tmp_path, files).run("default")) == [problem]


def test_the_default_needs_the_toolkit(tmp_path):
    node = Node(tmp_path, {ROOT: importing(2)})
    node.path(TOOLKIT).unlink()
    assert problem_ids(node.run("default")) == ["runtime-toolkit-missing"]


@pytest.mark.parametrize(
    "options",
    [
        {"state": "restored"},
        {"state": "absent", "saved": {}},
        {"state": "restored", "saved": {}, "saved_dir": "/a"},
        {"state": "restored", "saved": SECRET},
        {"state": "restored", "saved": {"relative": SECRET}},
        {"state": "restored", "saved_dir": "relative"},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match="saved") as error:
        Options(**options)
    assert SECRET not in str(error.value)

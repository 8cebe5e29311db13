import pytest

from support.runtime_layouts import CRIO, K3S_BASE, LAYOUTS, ROOT, WANTS, drop_in, kubelet
from support.runtime_node import TOOLKIT, Node

K3S_SOCKET = "/run/k3s/containerd/containerd.sock"
ALL_THREE = {ROOT: drop_in(2), "/etc/crio/crio.conf": CRIO, "/etc/docker/daemon.json": "{}"}


@pytest.mark.parametrize(
    ("files", "name", "distribution"),
    [
        ({}, None, "generic"),
        ({ROOT: 'disabled_plugins = ["cri"]\n', "/etc/docker/daemon.json": "{}"}, None, "generic"),
        ({**ALL_THREE, "/var/lib/kubelet/config.yaml": "kind: KubeletConfiguration\n"}, "containerd", "generic"),
        (
            {
                **ALL_THREE,
                "/var/lib/kubelet/instance-config.yaml": "containerRuntimeEndpoint: unix:///run/crio/crio.sock",
            },
            "cri-o",
            "generic",
        ),
        ({**ALL_THREE, **kubelet("/run/cri-dockerd.sock")}, "docker", "generic"),
        ({**ALL_THREE, **K3S_BASE, "/etc/rancher/k3s/config.yaml": "docker: true\n"}, "docker", "k3s"),
        (
            {**ALL_THREE, f"{WANTS}/kubelet.service": "", "/var/lib/rancher/k3s/agent/etc/containerd/config.toml": ""},
            "containerd",
            "generic",
        ),
    ],
)
def test_which_runtime_counts(tmp_path, files, name, distribution):
    facts = Node(tmp_path, files).facts()
    assert (facts.name, facts.distribution, facts.problems) == (name, distribution, [])


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("containerd-2", {}),
        ("moved-config", {"CONTAINERD_CONFIG": "/opt/c.toml"}),
        ("k3s", {"CONTAINERD_SOCKET": K3S_SOCKET}),
        ("rke2-full-template-moved-data", {"CONTAINERD_SOCKET": K3S_SOCKET}),
    ],
)
def test_the_toolkit_is_never_pointed_at_a_go_template(tmp_path, name, env):
    assert Node(tmp_path, LAYOUTS[name].before()).facts().toolkit_env == env


@pytest.mark.parametrize(
    ("files", "tool"),
    [
        ({ROOT: drop_in(2)}, None),
        ({ROOT: drop_in(2), "/etc/kubernetes/kubelet.env": ""}, "kubespray"),
        ({ROOT: "# This file is managed by Puppet\n" + drop_in(2)}, "puppet"),
    ],
)
def test_a_second_owner_of_the_config_is_named(tmp_path, files, tool):
    assert Node(tmp_path, files).facts().managed_by == tool


def test_a_purged_binary_shows(tmp_path):
    node = Node(tmp_path, {ROOT: drop_in(2)})
    assert [found.binary_exists for found in node.facts().handlers] == [True]
    node.path(TOOLKIT).unlink()
    assert [found.binary_exists for found in node.facts().handlers] == [False]


def test_a_cdi_spec_of_an_earlier_driver_shows(tmp_path):
    node, library = Node(tmp_path, LAYOUTS["cdi"].before()), "/usr/lib/libcuda.so.535.1"
    assert node.facts().cdi_specs[0].missing_paths == [library]
    node.write({library: ""})
    assert node.facts().cdi_specs[0].missing_paths == []


@pytest.mark.parametrize(
    ("prefix", "value", "restricts"), [("", "false", True), ("#", "false", False), ("", "true", False)]
)
def test_a_toolkit_that_ignores_the_variable_is_noticed(tmp_path, prefix, value, restricts):
    config = f"{prefix}accept-nvidia-visible-devices-envvar-when-unprivileged = {value}\n"
    files = {ROOT: drop_in(2), "/etc/nvidia-container-runtime/config.toml": config}
    assert Node(tmp_path, files).facts().restricts_envvar is restricts


@pytest.mark.parametrize(("version", "plugin"), [(2, "io.containerd.grpc.v1.cri"), (3, "io.containerd.cri.v1.runtime")])
def test_an_import_decides_whether_cdi_is_on(tmp_path, version, plugin):
    root = f'version = {version}\nimports = ["conf.d/*.toml"]\n[plugins."{plugin}"]\n'
    imported = {"/etc/containerd/conf.d/99.toml": f'version = {version}\n[plugins."{plugin}"]\nenable_cdi = true\n'}
    layouts = ({ROOT: root}, {ROOT: root + "enable_cdi = false"}, {ROOT: root + "enable_cdi = false", **imported})
    found = [Node(tmp_path / str(number), files).facts().enable_cdi for number, files in enumerate(layouts)]
    assert found == [None, False, True]

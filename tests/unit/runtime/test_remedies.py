"""A reset of the runtime that was refused goes through once the user has done as the remedy says."""

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.runtime.task import Options, converge
from support.runtime_layouts import K3S, K3S_BASE, ROOT, drop_in, handler, kubelet
from support.runtime_node import TOOLKIT, Node, problem_ids

K3S_CONFIG = "/etc/rancher/k3s/config.yaml"
TEMPLATE = f"{K3S}/config.toml.tmpl"
BASE = '{{ template "base" . }}\n'
SOCKET = "/run/containerd/containerd.sock"
# The refusal, words of its remedy, the files that get it, and those that the user then writes.
REMEDIES = [
    ("runtime-config-unreadable", f"Correct {ROOT}", {ROOT: 'a = "\n' + drop_in(2)}, {ROOT: drop_in(2)}),
    ("runtime-unsupported", "Use containerd", {ROOT: drop_in(2), **kubelet("/run/isulad.sock")}, kubelet(SOCKET)),
    (
        "runtime-config-unsafe",
        "default-runtime",
        {**K3S_BASE, K3S_CONFIG: "{default-runtime: nvidia}\n"},
        {K3S_CONFIG: "default-runtime: nvidia\n"},
    ),
    (
        "runtime-template-unsafe",
        "set `default-runtime: nvidia` in config.yaml",
        {**K3S_BASE, TEMPLATE: BASE + handler(2, "gpu", TOOLKIT, systemd="{{ .Systemd }}")},
        {TEMPLATE: BASE, K3S_CONFIG: "default-runtime: nvidia\n"},
    ),
    (
        "runtime-cgroup-mismatch",
        "Set SystemdCgroup = true in the options of runc",
        {ROOT: drop_in(2) + handler(2, "runc", systemd="false")},
        {ROOT: drop_in(2) + handler(2, "runc", systemd="true")},
    ),
    (
        "runtime-default-unusable",
        "Define that handler",
        {ROOT: drop_in(2)},
        {ROOT: drop_in(2) + handler(2, "crun", "/usr/bin/crun")},
    ),
]


@pytest.mark.parametrize(("name", "says", "files", "edits"), REMEDIES, ids=[entry[0] for entry in REMEDIES])
def test_a_reset_goes_through_after_the_remedy(tmp_path, name, says, files, edits):
    node, options = Node(tmp_path, files), {"default_handler": "crun"} if "Define" in says else {}
    (problem,) = node.run("absent", **options)["problems"]
    assert problem["id"] == name and says in problem["fix"]

    node.write(edits)

    result = node.run("absent", **options)
    assert (result["changed"], result["problems"]) == (True, [])
    # k3s writes containerd's file anew at its next start, from config.yaml.
    assert "nvidia" not in node.files()[K3S_CONFIG] if K3S_CONFIG in edits else not node.facts().default_is_nvidia


def test_running_again_keeps_the_other_tools_change(tmp_path):
    node = Node(tmp_path, {ROOT: drop_in(2)})

    def step(request):
        if request["step"] == "apply":
            node.write({ROOT: "oom_score = 1\n" + drop_in(2)})
        return node.step(request)

    assert problem_ids(converge(Options("absent"), step, False)) == ["runtime-config-changed"]
    assert problem_ids(node.run("absent")) == []
    assert "oom_score = 1" in node.files()[ROOT] and not node.facts().default_is_nvidia

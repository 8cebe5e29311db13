"""The inventory plugin, through Ansible's own commands, against a real API server with Node objects and no hosts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import lab

pytestmark = pytest.mark.lab

NODES = "/api/v1/nodes"
TEMPLATE = "{{ 6 * 7 }}"
GPU_NODES = ["broken", "h100", "l40s"]


def node(name, labels, gpus=None, runtime="containerd://1.7.24", **addresses):
    status = {
        "capacity": {} if gpus is None else {"nvidia.com/gpu": gpus},
        "addresses": [{"type": kind, "address": address} for kind, address in addresses.items()],
        "nodeInfo": {"containerRuntimeVersion": runtime},
    }
    return {"metadata": {"name": name, "labels": labels}, "status": status}


@pytest.fixture(scope="module")
def cluster():
    l40s = {"nvidia.com/gpu.product": "NVIDIA-L40S", "gpuops.nvidia/phase": "handed-over", "type": "l40s"}
    try:
        running = lab.up(nodes=0)
        for body in (
            node("l40s", l40s, 4, ExternalIP="203.0.113.1", InternalIP="192.0.2.1"),
            node("h100", {"nvidia.com/gpu.product": "NVIDIA-H100", "type": "h100"}, 8, ExternalIP="203.0.113.2"),
            node("broken", {}, 0, runtime=TEMPLATE, InternalIP=TEMPLATE),
            node("new", {"type": "l40s"}),
        ):
            running.api.call("POST", NODES, body)
        yield running
    finally:
        lab.down()


@pytest.fixture
def ansible(cluster, tmp_path):
    """Runs a command on an inventory file with these options. It knows of no cluster but the one in `env`."""

    def run(*command, env=None, **options):
        source = tmp_path / "test.gpu_nodes.yml"
        source.write_text(yaml.safe_dump({"plugin": "gpuops.nvidia.gpu_nodes", **options}))
        environment = {
            "PATH": os.environ["PATH"],
            "LC_ALL": "C.UTF-8",
            "HOME": str(tmp_path),
            "ANSIBLE_COLLECTIONS_PATH": str(Path(sys.prefix, "collections")),
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
            **({"KUBECONFIG": str(cluster.kubeconfig)} if env is None else env),
        }
        arguments = [Path(sys.prefix, "bin", command[0]), "-i", source, *command[1:]]
        return subprocess.run(
            arguments, env=environment, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    return run


@pytest.fixture
def listing(ansible):
    """The groups with their hosts, and the hosts' variables."""

    def read(*flags, **options):
        result = ansible("ansible-inventory", "--list", *flags, **options)
        assert result.returncode == 0, result.stderr
        assert "WARNING]" not in result.stderr
        listed = json.loads(result.stdout, object_hook=lambda value: value.get("__ansible_unsafe", value))
        groups = {name: sorted(group["hosts"]) for name, group in listed.items() if "hosts" in group}
        return groups, listed["_meta"]["hostvars"]

    return read


def refusal(ansible, **options):
    result = ansible("ansible-inventory", "--list", **options)
    assert result.returncode != 0
    return " ".join(result.stderr.split())


def bearer(cluster, token, port=""):
    return {
        "K8S_AUTH_HOST": f"https://{cluster.api.address}{port}",
        "K8S_AUTH_API_KEY": token,
        "K8S_AUTH_SSL_CA_CERT": str(cluster.kubeconfig.with_name("ca.crt")),
    }


def test_groups_and_variables_without_the_operator(listing):
    groups, variables = listing()
    assert groups == {
        "gpu_nodes": GPU_NODES,
        "gpu_phase_handed_over": ["l40s"],
        "gpu_product_nvidia_l40s": ["l40s"],
        "gpu_product_nvidia_h100": ["h100"],
    }
    addresses = {given["gpu_node_name"]: given.get("ansible_host") for given in variables.values()}
    assert addresses == {"l40s": "192.0.2.1", "h100": "203.0.113.2", "broken": None}
    assert variables["h100"]["nvidia_node"]["capacity"] == {"nvidia.com/gpu": 8}


def test_driver_groups_follow_the_selectors(cluster, listing):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "nvidia.com",
        "scope": "Cluster",
        "names": {"kind": "NVIDIADriver", "plural": "nvidiadrivers"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    body = {"metadata": {"name": "nvidiadrivers.nvidia.com"}, "spec": definition}
    cluster.api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body)
    try:
        cluster.kubectl("wait", "--for=condition=Established", "crd/nvidiadrivers.nvidia.com")
        for name, spec in (("small-cards", {"nodeSelector": {"type": "l40s"}}), ("rest", {"default": True})):
            kind = {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver"}
            cluster.apply({**kind, "metadata": {"name": name}, "spec": spec})
        groups, _variables = listing()
    finally:
        cluster.kubectl("delete", "crd/nvidiadrivers.nvidia.com")
    assert (groups["gpu_driver_small_cards"], groups["gpu_driver_rest"]) == (["l40s"], ["broken", "h100"])


def test_constructed_options_and_a_selector_for_new_nodes(listing):
    groups, variables = listing(
        detect_gpus=False,
        label_selector="type in (l40s, h100)",
        address_types=["ExternalIP"],
        strict=True,
        compose={"cards": "nvidia_node.capacity.values() | sum"},
        groups={"large": "cards > 4"},
        keyed_groups=[{"key": "nvidia_node.labels.type", "prefix": "type"}],
    )
    assert groups["gpu_nodes"] == ["h100", "l40s", "new"]
    assert (groups["large"], groups["type_l40s"]) == (["h100"], ["l40s", "new"])
    assert (variables["l40s"]["ansible_host"], variables["l40s"]["cards"]) == ("203.0.113.1", 4)


def test_a_named_kubeconfig_wins_and_reaches_the_playbooks(cluster, listing, tmp_path):
    shutil.copy(cluster.kubeconfig, tmp_path / "config")
    _groups, variables = listing(kubeconfig="config", context="lab", env=bearer(cluster, "another-token"))
    assert (variables["h100"]["gpu_kubeconfig"], variables["h100"]["gpu_context"]) == (str(tmp_path / "config"), "lab")


def test_a_token_with_the_right_to_list_nodes(cluster, ansible):
    cluster.kubectl("create", "serviceaccount", "inventory")
    cluster.kubectl("create", "clusterrole", "inventory", "--verb=list", "--resource=nodes")
    binding = ["--clusterrole=inventory", "--serviceaccount=default:inventory"]
    cluster.kubectl("create", "clusterrolebinding", "inventory", *binding)
    token = cluster.kubectl("create", "token", "inventory").stdout.strip()

    message = refusal(ansible, env=bearer(cluster, token))
    result = ansible("ansible-inventory", "--list", "-vvv", env=bearer(cluster, token), driver_groups=False)

    assert 'cannot list resource "nvidiadrivers"' in message
    assert "driver_groups: false" in message
    assert "gpu_product_nvidia_h100" in result.stdout
    assert token not in message + result.stdout + result.stderr


def cached(tmp_path):
    return {"cache": True, "cache_plugin": "ansible.builtin.jsonfile", "cache_connection": str(tmp_path / "cache")}


def test_the_cache_serves_one_cluster_until_it_is_flushed(cluster, ansible, listing, tmp_path):
    options = cached(tmp_path)
    assert "gpu_phase_done" not in listing(**options)[0]
    cluster.api.label("h100", {"gpuops.nvidia/phase": "done"})
    try:
        assert "gpu_phase_done" not in listing(**options)[0]
        assert listing("--flush-cache", **options)[0]["gpu_phase_done"] == ["h100"]
    finally:
        cluster.api.label("h100", {"gpuops.nvidia/phase": None})
    assert "Unauthorized" in refusal(ansible, env=bearer(cluster, "wrong", port=":443"), **options)
    (entry,) = (tmp_path / "cache").iterdir()
    assert cluster.api.token not in entry.read_text()


def test_text_from_the_cluster_is_never_a_template(ansible, tmp_path):
    options = {"compose": {"copied": "nvidia_node.runtime"}, **cached(tmp_path)}
    task = ["-c", "local", "-m", "debug", "-a", json.dumps({"msg": "{{ nvidia_node.runtime }}|{{ copied }}"})]
    for _source in ("cluster", "cache"):
        assert f'"{TEMPLATE}|{TEMPLATE}"' in ansible("ansible", "broken", *task, **options).stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label_selecter": "type=l40s"}, "no option label_selecter. Did you mean label_selector?"),
        ({"label_selector": "type in l40s"}, "unable to parse requirement"),
        ({"context": "other"}, "Can't use the kubeconfig"),
        ({"address_types": ["internal"]}, "InternalIP, ExternalIP"),
        ({"strict": True, "compose": {"zone": "nvidia_node.labels.zone"}}, "Could not set zone"),
    ],
)
def test_bad_input_names_its_cause(ansible, options, cause):
    assert cause in refusal(ansible, **options)

"""The state of the lab, read with its own tools: what a refusal must not change, and a rollback must bring back."""

import json

from support.observer import resources_of
from support.playbooks import play

HOST_STATE = """
dpkg-query -W -f '${binary:Package} ${Version} ${db:Status-Abbrev}\\n'
apt-mark showauto | sed 's/^/auto /'
find /etc/containerd /etc/modprobe.d /etc/modules-load.d /etc/apt/apt.conf.d /etc/nvidia* /etc/cdi \
     /etc/systemd/system -type f -exec sha256sum {} + -o -type l -printf '%p -> %l\\n' 2>/dev/null | sort
cat /sys/module/nvidia/version 2>/dev/null
true
"""
# GFD stamps the time into a label.
VOLATILE_LABELS = ("nvidia.com/gfd.timestamp",)


def host_state(node):
    return node.run(HOST_STATE).stdout.splitlines()


def cluster_state(lab):
    def named(path, keep):
        items = lab.api.items(path)
        return {f"{i['metadata'].get('namespace', '')}/{i['metadata']['name']}": keep(i) for i in items}

    def node(item):
        labels = {k: v for k, v in item["metadata"]["labels"].items() if k not in VOLATILE_LABELS}
        ours = sorted(name for name in item["metadata"].get("annotations", {}) if name.startswith("gpuops"))
        return {"labels": labels, "ours": ours, "cordoned": item["spec"].get("unschedulable"), **resources_of(item)}

    releases = json.loads(lab.helm("list", "--all-namespaces", "--output=json").stdout)
    return {
        "nodes": named("/api/v1/nodes", node),
        "daemonsets": named("/apis/apps/v1/daemonsets", lambda item: item["spec"]),
        "runtime classes": named(
            "/apis/node.k8s.io/v1/runtimeclasses", lambda i: (i["handler"], bool(i["metadata"].get("ownerReferences")))
        ),
        "releases": {
            release["name"]: (
                release["status"],
                lab.helm("get", "values", release["name"], f"--namespace={release['namespace']}").stdout,
            )
            for release in releases
        },
        "records": [
            name
            for kind in ("secrets", "configmaps")
            for name in named(f"/api/v1/namespaces/kube-system/{kind}", bool)
            if "gpuops" in name
        ],
    }


def whole_state(lab):
    return {**cluster_state(lab), **{node.name: host_state(node) for node in lab.nodes}}


def boot_ids(lab):
    return {node.name: node.boot_id() for node in lab.nodes}


def refusals(lab, playbook, *arguments, **variables):
    """The ids for which a confirmed run fails, once it is seen to have changed nothing."""
    before = whole_state(lab), boot_ids(lab)
    result = play(playbook, *arguments, succeeds=False, gpu_confirm=True, **variables)
    assert (whole_state(lab), boot_ids(lab)) == before
    assert not [pod for pod in lab.api.items("/api/v1/pods") if "deletionTimestamp" in pod["metadata"]]
    return result.errors("plan" if playbook == "migrate" else playbook)


def phase_of(node):
    return node.get()["metadata"]["labels"].get("gpuops.nvidia/phase")


def is_cordoned(node):
    return node.get()["spec"].get("unschedulable", False)


def plugins_on(lab, node):
    """The namespaces of the device plugins that run there."""
    pods = lab.api.items(f"/api/v1/pods?fieldSelector=spec.nodeName={node.name}")
    names = ("nvidia-device-plugin", "nvidia-device-plugin-ctr")
    return [pod["metadata"]["namespace"] for pod in pods if any(c["name"] in names for c in pod["spec"]["containers"])]


def assert_migrated(lab, node, resources=None, driver="580.126.20"):
    assert (phase_of(node), is_cordoned(node)) == ("done", False)
    assert resources_of(node.get()) == (resources or {"nvidia.com/gpu": 4})
    assert plugins_on(lab, node) == ["gpu-operator"]
    assert node.run("cat /sys/module/nvidia/version").stdout.strip() == driver
    assert node.run("test -e /usr/bin/nvidia-container-runtime", check=False).returncode != 0

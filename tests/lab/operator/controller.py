"""Reconcile the ClusterPolicy and the NVIDIADrivers: node labels, RuntimeClasses, DaemonSets, status."""

import hashlib
import json
import os
import time

from lab.operator import daemonsets, upgrades
from lab.operator.cluster import DRIVERS, POLICIES, RUNTIME_CLASSES, Cluster
from lab.operator.daemonsets import DEPLOY

NFD = "feature.node.kubernetes.io/"
PRESENT = "nvidia.com/gpu.present"
HASH = "nvidia.com/last-applied-hash"
OPERANDS = "driver container-toolkit device-plugin gpu-feature-discovery operator-validator dcgm dcgm-exporter"


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _owned_by(owner):
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **names}]


def _has_gpu(labels):
    return any(labels.get(f"{NFD}pci-{kind}10de.present") == "true" for kind in ("", "0300_", "0302_"))


def _os_tag(node):
    labels = node["metadata"]["labels"]
    return labels.get(f"{NFD}system-os_release.ID", "") + labels.get(f"{NFD}system-os_release.VERSION_ID", "")


def label_changes(labels, spec):
    operands = [DEPLOY + name for name in (*OPERANDS.split(), "node-status-exporter")]
    removed = dict.fromkeys([*operands, f"{DEPLOY}mig-manager"])
    if not _has_gpu(labels):
        return {PRESENT: "false", **removed} if labels.get(PRESENT) == "true" else {}
    changes = {PRESENT: "true"}
    if labels.get("nvidia.com/mig.capable") == "true":
        operands.append(f"{DEPLOY}mig-manager")
        default = spec["migManager"].get("config", {}).get("default")
        if spec["migManager"]["enabled"] and default == "all-disabled" and "nvidia.com/mig.config" not in labels:
            changes["nvidia.com/mig.config"] = default
    if labels.get(f"{DEPLOY}operands") == "false":
        return {**changes, **removed}
    return {**changes, **{name: "true" for name in operands if name not in labels}}


def _take_over_runtime_classes(cluster, policy):
    existing = {item["metadata"]["name"]: item["metadata"] for item in cluster.runtime_classes()}
    cdi = ["nvidia-cdi", "nvidia-legacy"] if policy["spec"]["cdi"]["enabled"] else []
    for name in (policy["spec"]["operator"]["runtimeClass"], *cdi):
        metadata = {"name": name, "labels": {"app.kubernetes.io/component": "gpu-operator"}}
        body = {"metadata": {**metadata, "ownerReferences": _owned_by(policy)}, "handler": name}
        if name not in existing:
            cluster.api.call("POST", RUNTIME_CLASSES, body)
        elif existing[name].get("ownerReferences") != _owned_by(policy):
            body["metadata"]["resourceVersion"] = existing[name]["resourceVersion"]
            cluster.api.call("PUT", f"{RUNTIME_CLASSES}/{name}", body)


def _apply(cluster, owner, wanted):
    """Make the owner's DaemonSets the wanted ones. Return whether all are ready, as one without pods is."""
    existing = {item["metadata"]["name"]: item for item in cluster.daemon_sets()}
    ready = True
    for body in wanted:
        name = body["metadata"]["name"]
        body["metadata"]["ownerReferences"] = _owned_by(owner)
        body["metadata"]["annotations"] = {HASH: _digest(body)}
        current = existing.pop(name, None)
        if not current:
            cluster.api.call("POST", cluster.daemon_set_path, body)
        elif current["metadata"].get("annotations", {}).get(HASH) != body["metadata"]["annotations"][HASH]:
            cluster.api.call("PUT", f"{cluster.daemon_set_path}/{name}", body)
        ready = ready and bool(current) and not current["status"].get("numberUnavailable")
    for name, item in existing.items():
        if item["metadata"].get("ownerReferences") == _owned_by(owner):
            # From v26.7.0 the ClusterPolicy's driver pods stay when groups take over.
            stay = cluster.version == "v26.7.0" and owner["spec"].get("driver", {}).get("useNvidiaDriverCRD")
            options = {"propagationPolicy": "Orphan"} if stay and name == "nvidia-driver-daemonset" else None
            cluster.api.call("DELETE", f"{cluster.daemon_set_path}/{name}", options)
    return ready


def _report(cluster, path, item, state, error=""):
    reason = error or ("Reconciled" if state == "ready" else "OperandNotReady")
    ready = state == "ready" and not error
    conditions = [
        {"type": kind, "status": str(value), "reason": reason}
        for kind, value in (("Ready", ready), ("Error", not ready))
    ]
    status = {"state": state, "namespace": cluster.namespace, "conditions": conditions}
    if item.get("status") != status:
        cluster.api.patch(f"{path}/{item['metadata']['name']}/status", {"status": status})


def _reconcile_drivers(cluster, policy, nodes):
    def selected(driver):
        selector = driver["spec"].get("nodeSelector") or {}
        return [node for node in nodes if selector.items() <= node["metadata"]["labels"].items()]

    drivers = cluster.drivers()
    names = [node["metadata"]["name"] for driver in drivers for node in selected(driver)]
    for driver in drivers:
        if not policy["driver"].get("useNvidiaDriverCRD"):
            _report(cluster, DRIVERS, driver, "disabled")
        elif len(names) != len(set(names)):  # one overlap stops them all, and their state stays as it was
            state = driver.get("status", {}).get("state", "notReady")
            _report(cluster, DRIVERS, driver, state, "ConflictingNodeSelector")
        else:
            suffix, selector = _digest(driver["metadata"]["uid"]), driver["spec"].get("nodeSelector") or {}
            wanted = [
                daemonsets.driver(policy, driver["spec"], f"nvidia-gpu-driver-{tag}-{suffix}", tag, selector)
                for tag in sorted({_os_tag(node) for node in selected(driver)} - {""})
            ]
            _report(cluster, DRIVERS, driver, "ready" if _apply(cluster, driver, wanted) else "notReady")


def reconcile(cluster, policy):
    spec = policy["spec"]
    automatic = spec["driver"]["enabled"] and spec["driver"].get("upgradePolicy", {}).get("autoUpgrade")
    nodes = [node for node in cluster.nodes() if _has_gpu(node["metadata"]["labels"])]
    for node in cluster.nodes():
        enabled = {"nvidia.com/gpu-driver-upgrade-enabled": "true" if automatic and node in nodes else None}
        cluster.update_node(node, label_changes(node["metadata"]["labels"], spec), enabled)
    _take_over_runtime_classes(cluster, policy)
    ready = not nodes or _apply(cluster, policy, daemonsets.operands(spec, _os_tag(nodes[0])))
    _reconcile_drivers(cluster, spec, nodes)
    _report(cluster, POLICIES, policy, "ready" if ready else "notReady")


def main():
    cluster = Cluster(os.environ["OPERATOR_NAMESPACE"], os.environ["OPERATOR_VERSION"])
    seen, due = None, 0
    while True:
        cluster.changed.wait(1)
        cluster.changed.clear()
        try:
            for policy in cluster.policies()[:1]:
                reconcile(cluster, policy)
                if (triggers := upgrades.triggers(cluster)) != seen or time.monotonic() > due:
                    again = upgrades.step(cluster, policy["spec"]["driver"])
                    seen, due = triggers, time.monotonic() + (0.5 if again else upgrades.REQUEUE)
        except OSError as error:  # a conflict, or the API server is away
            print(error, flush=True)
            cluster.changed.set()
        time.sleep(0.2)


if __name__ == "__main__":
    main()

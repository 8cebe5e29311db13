# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The operator layer as a whole: its controller, its driver objects and its upgrades."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..checks.catalogue import declare
from ..checks.refusals.assumptions import SECOND_NFD, check_operator_version
from ..cluster.survey import Cluster
from ..kube.api import Object
from ..model.finding import INFO, OPERATOR, WARNING, Finding
from ..model.lookup import dig, some
from ..model.node import Node
from ..model.selectors import drivers_selecting
from ..state import labels as label
from .pods import cannot_pull, crashes, state_lines
from .view import ClusterView, duration

CONTROLLER = declare(
    "operator-failing",
    "The operator's own pod crashes or can't be pulled, so nothing is reconciled.",
    "Read its log. Exit code 137 means that it ran out of memory, as on 300 nodes and more: raise "
    "operator.resources.limits.memory.",
    layer=OPERATOR,
)
POLICY = declare(
    "policy-not-ready",
    "The ClusterPolicy is not ready, and no node shows why.",
    "Read its conditions and the operator's log.",
    WARNING,
    OPERATOR,
)
OVERLAP = declare(
    "nvidiadrivers-overlap",
    "Several NVIDIADrivers select one node, which stops the operator from reconciling any of them.",
    "Make their node selectors disjoint. One without a selector, like the chart's default, selects every GPU node.",
    layer=OPERATOR,
)
UPGRADE_FAILED = declare(
    "upgrade-failed",
    "The operator's driver upgrade failed on the node. It can heal by itself once the driver pod is ready.",
    f"If it stays, remove the cause and run: kubectl label node NODE_NAME {label.UPGRADE_STATE}=upgrade-required "
    "--overwrite",
    layer=OPERATOR,
)
STALLED = declare(
    "upgrade-stalled",
    "Nodes wait for a driver upgrade that doesn't advance. Cordoned, NotReady and failed nodes use up its budget.",
    "Uncordon or mend the nodes that use up the budget, or raise maxUnavailable in the upgrade policy.",
    layer=OPERATOR,
)

_REQUIRED, _FAILED, _DONE = "upgrade-required", "upgrade-failed", "upgrade-done"


def _state(node: Node) -> str:
    return node.labels.get(label.UPGRADE_STATE, "")


def is_upgrading(node: Node) -> bool:
    return _state(node) not in ("", _REQUIRED, _FAILED, _DONE)


def check(view: ClusterView) -> Iterator[Finding]:
    cluster = view.cluster
    if cluster is None:
        return
    if len(view.daemonsets("nfd-worker")) > 1:
        yield SECOND_NFD(None, "", (nfd.title for nfd in view.daemonsets("nfd-worker")), severity=WARNING)
    for pod in cluster.pods:
        at_work = pod.labels.get("app") == "gpu-operator" and not (pod.finished or pod.deleted)
        if at_work and not pod.ready and (crashes(pod) or cannot_pull(pod)):
            codes = [f"Exit code {container.exit_code}" for container in pod.containers if container.exit_code]
            yield CONTROLLER(None, "", [*state_lines(pod), *codes, f"The cluster has {len(cluster.nodes)} nodes"])
    if cluster.policy is None:
        return
    release = cluster.operator_release
    labelled = dig(cluster.policy, "metadata.labels", {}).get("app.kubernetes.io/version", "")
    faults = check_operator_version(release.chart_version if release else labelled)
    yield from (replace(found, severity=WARNING) for found in faults)  # what it breaks has a finding of its own
    if dig(cluster.policy, "status.state") == "notReady":
        yield POLICY(None, "", ["status.state is notReady", *_errors(cluster.policy)])
    yield from _check_overlap(cluster)
    yield from _check_upgrades(view, cluster)


def _errors(raw: Object, reason: str = "") -> list[str]:
    return [
        f"{raw['metadata']['name']}: {condition.get('reason')}: {condition.get('message', '')}"
        for condition in dig(raw, "status.conditions", ())
        if (condition["type"], condition["status"]) == ("Error", "True") and reason in ("", condition.get("reason"))
    ]


def _check_overlap(cluster: Cluster) -> Iterator[Finding]:
    shared = defaultdict(list)
    for node in cluster.gpu_nodes.values():
        names = [driver["metadata"]["name"] for driver in drivers_selecting(node.labels, cluster.drivers)]
        if len(names) > 1:
            shared[" and ".join(sorted(names))].append(node.name)
    evidence = [f"{names} select {some(nodes)}" for names, nodes in shared.items()]
    evidence += [line for driver in cluster.drivers for line in _errors(driver, "ConflictingNodeSelector")]
    if evidence:
        yield OVERLAP(None, "", evidence)


def _check_upgrades(view: ClusterView, cluster: Cluster) -> Iterator[Finding]:
    """An NVIDIADriver with a policy of its own has its own budget; all other nodes share the ClusterPolicy's."""
    policies = {"": dig(view.policy_spec, "driver.upgradePolicy", {})}
    groups = defaultdict(list)
    for node in filter(_state, cluster.gpu_nodes.values()):
        if _state(node) == _FAILED:
            yield UPGRADE_FAILED(node.name, "", [f"{label.UPGRADE_STATE}={_FAILED}"])
        owner = next(
            (driver for driver in drivers_selecting(node.labels, cluster.drivers) if dig(driver, "spec.upgradePolicy")),
            None,
        )
        name = dig(owner, "metadata.name", "")
        policies.setdefault(name, dig(owner, "spec.upgradePolicy"))
        groups[name].append(node)
    for name, nodes in groups.items():
        yield from _check_rollout(view, cluster, nodes, policies[name])


def _check_rollout(view: ClusterView, cluster: Cluster, nodes: Sequence[Node], policy: Object) -> Iterator[Finding]:
    def is_stuck(node: Node) -> bool:
        broken = any(cannot_pull(pod) or crashes(pod) for pod in cluster.operands_on(node.name, "driver"))
        return _state(node) == _FAILED or (is_upgrading(node) and broken)

    required = [node for node in nodes if _state(node) == _REQUIRED]
    waiting = [node.name for node in required if node.labels.get(f"{label.UPGRADE}.skip") != "true"]
    if required and not waiting:
        evidence = [f"{label.UPGRADE}.skip=true holds {some(node.name for node in required)}"]
        yield STALLED(None, "The driver upgrade skips nodes.", evidence, fix="Remove that label.", severity=INFO)
    if not waiting or any(is_upgrading(node) and not is_stuck(node) for node in nodes):
        return
    holders = [node for node in nodes if node.cordoned or not node.ready or is_stuck(node)]
    setting, parallel = str(policy.get("maxUnavailable", "25%")), int(policy.get("maxParallelUpgrades", 1))
    budget = math.ceil(len(nodes) * int(setting[:-1]) / 100) if setting.endswith("%") else int(setting)
    blocked = len(holders) >= budget or 0 < parallel <= sum(map(is_stuck, nodes))
    evidence = [
        f"In {_REQUIRED}: {some(waiting)}",
        f"maxUnavailable is {setting}, which makes {budget}; maxParallelUpgrades is {parallel}",
        *(_holder_line(view, node) for node in holders),
    ]
    if blocked:
        summary = f"The driver upgrade is stalled: its budget is used up by {some(node.name for node in holders)}."
        yield STALLED(None, summary, evidence)
    else:
        summary = "Nodes wait for a driver upgrade, and none is being upgraded."
        fix = "The operator looks again every two minutes. If this lasts, read its log."
        yield STALLED(None, summary, evidence, fix=fix, severity=WARNING)


def _holder_line(view: ClusterView, node: Node) -> str:
    timers = [value for key, value in node.annotations.items() if key.endswith("-start-time") and value.isdecimal()]
    since = f"for {duration(view.now - max(map(int, timers)))}" if timers else ""
    states = [_state(node), since, "cordoned" if node.cordoned else "", "" if node.ready else "NotReady"]
    return f"{node.name} uses the budget: {', '.join(filter(None, states))}"

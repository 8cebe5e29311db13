# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A diagnosis as a report: a row of layers for each node, and what wasn't seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..model.finding import DRIVER, ERROR, INFO, OPERATOR, PLUGIN, RUNTIME, WARNING, Finding
from ..model.lookup import some
from ..model.node import describe_resources
from ..reports import NodeRow, Report
from ..state import labels as label
from .pod_selection import suspects
from .view import Machine, Scene


def build_report(scene: Scene, findings: Sequence[Finding]) -> Report:
    by_node = defaultdict(list)
    for finding in findings:
        by_node[finding.node].append(finding)
    machines = {machine.name: machine for machine in scene.machines}
    rows = [_row(machine, by_node[name]) for name, machine in machines.items()]
    release = scene.cluster.operator_release if scene.cluster else None
    about = {"chart_version": release.chart_version} if release else {}
    return Report("diagnose", findings, rows, about, list(_unseen(scene)))


def _row(machine: Machine, findings: Sequence[Finding]) -> NodeRow:
    node, scene = machine.node, machine.scene
    seen = {
        DRIVER: machine.was_read or bool(machine.running("driver")),
        RUNTIME: bool(machine.fact("runtime.name") or machine.running("toolkit")),
        PLUGIN: node is not None and scene.sees("pods"),
    }
    if scene.policy_spec or any(finding.layer == OPERATOR for finding in findings):
        seen[OPERATOR] = node is not None
    layers = {
        layer: _worst([finding for finding in findings if finding.layer == layer]) or ("ok" if known else "unknown")
        for layer, known in seen.items()
    }
    # The plugin's troubles may be folded under a cause elsewhere. That doesn't show that it works.
    if layers[PLUGIN] == "ok" and not machine.offers_gpus:
        layers[PLUGIN] = "unknown"
    details = {
        "Driver": machine.driver_version,
        "Installed by": machine.fact("install_method"),
        "Kernel": machine.fact("kernel.running"),
        "Offers": describe_resources(node.allocatable) if node else None,
        "Phase": node.phase if node else None,
    }
    return NodeRow(
        machine.name,
        status=_worst(findings) or "ok",
        reason=some((finding.id for finding in findings if finding.severity != INFO), 3),
        layers=layers,
        upgrade_state=node.labels.get(label.UPGRADE_STATE) if node else None,
        snapshot=bool(machine.fact("snapshot.kernel_upgrades_paused")),
        details={name: value for name, value in details.items() if value},
    )


def _worst(findings: Sequence[Finding]) -> str:
    return next((severity for severity in (ERROR, WARNING) if any(f.severity == severity for f in findings)), "")


def _unseen(scene: Scene) -> Iterator[str]:
    if scene.cluster is None:
        yield "The cluster, so nothing is known of device plugins, pods or the operator."
    else:
        yield from (f"Forbidden: {denial}" for denial in scene.cluster.forbidden)
    if scene.set_aside:
        yield f"{some(scene.set_aside)}, as gpu_skip_nodes asks."
    unread = [machine.name for machine in scene.machines if not machine.was_read]
    if unread:
        yield f"The hosts of {some(unread)}, so their drivers and runtimes are known only by what their pods say."
    gaps = defaultdict(list)
    for machine in scene.machines:
        for part, reason in machine.fact("unread", {}).items():
            gaps[f"The facts' part {part} ({reason})"].append(machine.name)
        if machine.fact("smi.status") == "permission":
            gaps["What nvidia-smi says, for lack of permission,"].append(machine.name)
        if machine.was_read and not machine.fact("runtime.name"):
            gaps["A container runtime"].append(machine.name)
    yield from (f"{gap} on {some(names)}." for gap, names in gaps.items())
    said = (line for testimony in scene.testimony.values() for line in (*testimony.events, *testimony.log))
    refused = [line for line in said if line.startswith(("(no events: ", "(no log: "))]
    if refused:
        yield f"Some pods' events or logs, for example {refused[0]}."
    unheard = sum(pod.uid not in scene.testimony for pod in suspects(scene))
    if unheard:
        yield f"The events and logs of {unheard} more pods. With --limit, the budget goes to the nodes that you name."


def bundle_members(scene: Scene) -> dict[str, Any]:
    """Facts, Nodes, and the pods of the GPU stack. What users' own pods have logged stays out."""
    members: dict[str, Any] = {f"hosts/{host.name}": host.facts for host in scene.hosts if host.facts}
    if scene.cluster:
        stack = [pod for machine in scene.machines for pod in machine.pods if pod.component or pod.operand]
        members["cluster/nodes"] = [machine.node for machine in scene.machines if machine.node]
        members["cluster/pods"] = stack
        members["cluster/policy"] = scene.policy_spec
        members["cluster/drivers"] = {raw["metadata"]["name"]: raw.get("spec") for raw in scene.cluster.drivers}
        members.update({f"pods/{pod.title}": scene.testimony[pod.uid] for pod in stack if pod.uid in scene.testimony})
    return members

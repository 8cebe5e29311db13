# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What speaks against a set of driver groups, for the playbooks that change them and for a migration."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import combinations

from ...module_utils._host.versions import version_key
from ..cluster.survey import Cluster
from ..kube.api import Object
from ..model.finding import Finding
from ..model.node import Node
from ..operator.change import Change
from ..operator.drivers import POLICY, Operands, Sources, driver_pod, selecting, source_of, title
from ..operator.images import operator_version
from ..operator.succession import SWITCHES_FROM, Succession
from . import rollout_kinds as kinds
from . import tables

_TOP_PRIORITY = "system-node-critical"  # a group's default
_UPGRADE = """`make install CONFIRM=1 ANSIBLE_EXTRA_ARGS="-e gpu_operator_chart_version={} -e gpu_driver_groups=[]"`"""


def check_groups(
    change: Change,
    cluster: Cluster,
    nodes: Collection[str],
    movable: Collection[str],
    succession: Succession | None = None,
) -> list[Finding]:
    """`nodes` are the GPU nodes. The `movable` ones can be drained in this run, and those of `succession` in any."""
    operands, sources = Operands.of(cluster.daemonsets), change.sources(cluster)
    running = {name: operands.source_running(cluster.pods_on(name)) for name in nodes}
    staying = {name: spec for name, spec in sources.items() if name not in change.groups.to_remove}
    in_use = set(running.values()) - (succession.replaced if succession else set())
    meanwhile = {name: spec for name, spec in sources.items() if name in staying or name in in_use}
    findings = list(_may_overlap(staying)) if change.groups.wanted else []
    # The operator looks for overlaps on every node; only a group without a selector keeps to those with GPUs.
    explicit = {name: spec for name, spec in meanwhile.items() if _selector(spec)}
    for name, node in sorted(cluster.nodes.items()):
        candidates, source = meanwhile if name in running else explicit, running.get(name)
        matches = max((selecting(candidates, each) for each in (node, change.labelled(node))), key=len)
        if len(matches) > 1:
            selectors = [f"{match}: {_text(_selector(sources[match])) or 'every GPU node'}" for match in matches]
            findings.append(kinds.GROUPS_OVERLAP(name, f"The node would match {' and '.join(matches)}.", selectors))
        elif succession and name in succession.nodes and not node.fenced:
            findings += _check_successor(change, staying, node, source, cluster)
        elif source is not None and (loss := _loss(change, meanwhile, node, source, name in movable)):
            findings.append(_pulled(node, source, loss))
    return findings


def _pulled(node: Node, source: str | None, loss: str, fix: str = "") -> Finding:
    origin = "Its driver pod is orphaned." if source is None else f"Its driver comes from {title(source)}."
    return kinds.DRIVER_PULLED(node.name, evidence=[origin, loss], fix=fix)


def _check_successor(
    change: Change, staying: Sources, node: Node, source: str | None, cluster: Cluster
) -> Iterator[Finding]:
    successor, pod = source_of(staying, change.labelled(node)), driver_pod(cluster.pods_on(node.name))
    if successor is None or pod is None or (successor == POLICY and source is not None):
        yield _pulled(node, source, "No group would select the node afterwards.")
        return
    version = operator_version(cluster.policy)
    if source == POLICY and version_key(version) < version_key(SWITCHES_FROM):
        charts = (chart for chart in tables.OPERATOR_RELEASES if version_key(chart)[:2] > version_key(version)[:2])
        commands = (_UPGRADE.format(chart) for chart in charts if version_key(chart) <= version_key(SWITCHES_FROM))
        fix = f"Upgrade the chart first, and then run this again: {', then '.join(commands)}."
        yield _pulled(node, source, f"Operator {version} deletes all of its pods when groups take over.", fix)
    elif source == POLICY and change.new_chart:
        yield _pulled(
            node, source, "The chart would change, too.", "Change the chart in one run, and the mode in the next."
        )
    # The scheduler would evict the running pod for a waiting one of a higher priority.
    before = pod.priority_class
    if before not in (_TOP_PRIORITY, staying[successor].get("priorityClassName") or _TOP_PRIORITY):
        fix = f"Give the group {successor} `priorityClassName: {before}`."
        yield _pulled(node, source, f"The pod of the group {successor} could preempt it.", fix)


def _loss(change: Change, sources: Sources, node: Node, source: str, movable: bool) -> str:
    if source not in sources or source in change.groups.to_recreate or selecting(sources, node) != [source]:
        return "That would go, or no longer select the node."
    after = selecting(sources, change.labelled(node)) if movable else [source]
    if not after or after[0] in change.groups.to_remove:
        return "That group would be deleted, and this run doesn't move the node to another."
    return ""


def _may_overlap(sources: Sources) -> Iterator[Finding]:
    selectors = {name: _selector(spec) for name, spec in sorted(sources.items()) if not spec.get("default")}
    for one, other in combinations(selectors, 2):
        if all(selectors[other].get(key, value) == value for key, value in selectors[one].items()):
            both = _text({**selectors[one], **selectors[other]})
            yield kinds.GROUPS_MAY_OVERLAP(None, f"A node with {both} would match both {one} and {other}.")


def _selector(spec: Object) -> dict[str, str]:
    return spec.get("nodeSelector") or {}


def _text(selector: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(selector.items()))

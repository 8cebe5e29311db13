# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What speaks against a set of driver groups, for the playbooks that change them and for a migration."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import combinations

from ..cluster.survey import Cluster
from ..kube.api import Object
from ..model.finding import Finding
from ..model.node import Node
from ..operator.change import Change
from ..operator.drivers import POLICY, Operands, Sources, selecting, title
from . import rollout_kinds as kinds


def check_groups(change: Change, cluster: Cluster, nodes: Collection[str], movable: Collection[str]) -> list[Finding]:
    """`nodes` are the GPU nodes. Of them, the `movable` ones can be drained in this run."""
    operands, sources = Operands.of(cluster.daemonsets), change.sources(cluster)
    running = {name: operands.source_running(cluster.pods_on(name)) for name in nodes}
    staying = {name: spec for name, spec in sources.items() if name not in change.groups.to_remove}
    meanwhile = {name: spec for name, spec in sources.items() if name in staying or name in running.values()}
    findings = list(_may_overlap(staying)) if change.groups.wanted else []
    # The operator looks for overlaps on every node; only a group without a selector keeps to those with GPUs.
    explicit = {name: spec for name, spec in meanwhile.items() if _selector(spec)}
    for name, node in sorted(cluster.nodes.items()):
        candidates = meanwhile if name in running else explicit
        matches = max((selecting(candidates, each) for each in (node, change.labelled(node))), key=len)
        if len(matches) > 1:
            selectors = [f"{match}: {_text(_selector(sources[match])) or 'every GPU node'}" for match in matches]
            findings.append(kinds.GROUPS_OVERLAP(name, f"The node would match {' and '.join(matches)}.", selectors))
        elif (source := running.get(name)) is not None and (
            loss := _loss(change, meanwhile, node, source, name in movable)
        ):
            findings.append(kinds.DRIVER_PULLED(name, evidence=[f"Its driver comes from {title(source)}.", loss]))
    return findings


def _loss(change: Change, sources: Sources, node: Node, source: str, movable: bool) -> str:
    if source not in sources:
        mode = "groups" if POLICY not in sources and sources else "the ClusterPolicy" if sources else "the hosts"
        return f"That would go, and the drivers would come from {mode}."
    if source in change.groups.to_recreate:
        return "Its driverType or usePrecompiled would change, for which the group must be deleted."
    if selecting(sources, node) != [source]:
        return "That would no longer select the node."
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

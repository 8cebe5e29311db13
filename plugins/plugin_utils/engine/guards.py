# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The refusals that hold for every operation."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from ..checks import access, dra
from ..checks import run_kinds as kinds
from ..checks.refusals import drain
from ..checks.refusals.assumptions import check_rights
from ..checks.refusals.losses import check_processes
from ..cluster.plan import MIGRATE, SKIP, NodePlan
from ..model.finding import Finding
from ..model.hosts import Host, without
from ..model.lookup import name_of
from ..state import labels as label
from . import health
from .fleet import Fleet
from .operation import Operation


def check_run(operation: type[Operation], plans: Sequence[NodePlan], fleet: Fleet) -> list[Finding]:
    drained = [plan for plan in plans if plan.action != SKIP and plan.drains and plan.host.node in fleet.cluster.nodes]
    choices = fleet.choices if operation.ON_HOSTS else replace(fleet.choices, allow_control_plane=True)
    return [
        *access.check_reads(fleet.cluster),
        *check_rights(fleet.missing_rights),
        *check_settings(fleet.hosts),
        *(_check_hosts(plans, fleet) if operation.ON_HOSTS else _check_names(fleet)),
        *dra.check(
            {name_of(plan.host) for plan in plans if plan.action != SKIP} - fleet.set_aside - fleet.out, fleet.cluster
        ),
        *check_topology(fleet),
        *check_turns(plans, fleet, operation.TURNS),
        *drain.check(drained, choices, fleet.cluster, fleet.controller_boot_id),
        *(found for plan in drained if operation.REBOOTS for found in check_processes(plan.host, choices)),
    ]


def check_settings(hosts: Sequence[Host]) -> list[Finding]:
    """Refuses hosts that disagree on a variable which holds for the whole run."""
    common = hosts[0].settings if hosts else {}
    differing = {
        name_of(host): [
            f"{name}: {value!r}, and {common.get(name)!r} on {hosts[0].name}"
            for name, value in host.settings.items()
            if _as_typed(value) != _as_typed(common.get(name))
        ]
        for host in hosts
    }
    return [kinds.SETTINGS_DIFFER(node, evidence=lines) for node, lines in differing.items() if lines]


def check_topology(fleet: Fleet) -> list[Finding]:
    """With a misspelt key, all nodes would be one domain."""
    key, nodes = fleet.domains.key, [fleet.cluster.nodes[name] for name in fleet.domains.of]
    if not (key and nodes) or fleet.domains.limits.keys() - {None}:
        return []
    keys = sorted({name for node in nodes for name in node.labels})
    same_end = [name for name in keys if name.rpartition("/")[2] == key.rpartition("/")[2].partition("=")[0]]
    near = [f"Did you mean {name}?" for name in same_end or get_close_matches(key, keys, 1)]
    return [kinds.TOPOLOGY_UNKNOWN(None, f"No GPU node has the label {key}, which gpu_topology_key names.", near)]


def _as_typed(value: object) -> str:
    """An INI inventory has text where YAML has a number or a switch."""
    text = str(value)
    return text.lower() if text.lower() in ("true", "false") else text


def check_turns(plans: Sequence[NodePlan], fleet: Fleet, own: Sequence[str]) -> Iterator[Finding]:
    """A node that is out of service is finished before another starts, and by the operation that took it out."""
    cluster, in_run = fleet.cluster, {plan.host.node for plan in plans}
    turns = {plan.host.node for plan in plans if fleet.takes_turn(plan)}
    for name in sorted(fleet.out - fleet.set_aside):
        turn, phase = cluster.turns.get(name), cluster.nodes[name].phase
        if turn and turn.operation not in own and name in in_run:
            yield kinds.FOREIGN_TURN(name, f"An unfinished `{turn.operation}` has the node out of service.")
        elif name not in turns and turns - fleet.out:
            operator = "the operator's own upgrade. Let that end, or set the node aside"
            by = turn.operation if turn else "a migration" if phase in label.OUT_OF_SERVICE else operator
            yield kinds.NODE_IN_FLIGHT(name, evidence=[f"phase: {phase}" if phase else "", f"taken out by: {by}"])
    yield from check_skip_list(fleet.choices.skip_nodes, {*cluster.nodes, *fleet.inventory})


def check_skip_list(skipped: Sequence[str], known: Collection[str]) -> list[Finding]:
    unknown = (name for name in skipped if name not in known)
    return [kinds.SKIP_UNKNOWN(None, f"gpu_skip_nodes names {name}, which doesn't exist.") for name in unknown]


def _check_names(fleet: Fleet) -> Iterator[Finding]:
    wanted = without(fleet.hosts, fleet.set_aside)
    yield from (access.NO_NODE(host.name) for host in wanted if not host.node)
    yield from access.check_shared_nodes(wanted)


def _check_hosts(plans: Sequence[NodePlan], fleet: Fleet) -> Iterator[Finding]:
    wanted = [plan for plan in plans if not {plan.host.name, plan.host.node} & fleet.set_aside]
    for plan in wanted:
        host, node = plan.host, fleet.cluster.nodes.get(plan.host.node or "")
        if host.error or not host.facts:
            yield access.unreachable(host)
            continue
        if host.node not in fleet.out:  # one that is half way must be finished
            yield from access.check_gaps(host)
        if plan.action != SKIP:
            yield from health.check_before(host, fleet.cluster.turns.get(name_of(host)))
        if plan.action != SKIP or (node is None and host.has_host_driver):
            in_flight = plan.action != MIGRATE and host.node in fleet.out
            yield from access.check_identity(host, fleet.cluster, may_have_rebooted=in_flight)
    working = {plan.host.node for plan in wanted if plan.action != SKIP}
    yield from access.check_shared_nodes(plan.host for plan in wanted if plan.host.node in working)

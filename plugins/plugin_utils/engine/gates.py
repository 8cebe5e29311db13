# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The user's checks in a run: those that hold before a node's turn must hold again before the next node starts.

The Node notes which they are, so that running the same command again doesn't get past one that the change has broken.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..checks import run_kinds as kinds
from ..checks.user_checks import UserCheck, run_check
from ..cluster.node_update import update_node
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.finding import Finding
from ..model.node import Node
from ..state import labels as label
from ..state.record import FORMAT, parse_versioned


@dataclass(frozen=True)
class Verdict:
    passed: list[UserCheck] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def run_checks(api: Api, checks: Iterable[Any], patient: bool = True) -> Verdict:
    """`checks` are as the user gave them, or parsed. Unless `patient`, each is tried once."""
    verdict = Verdict()
    for given in checks:
        try:
            check = given if isinstance(given, UserCheck) else UserCheck.parse(given)
            if failures := run_check(api, check if patient else replace(check, timeout=0)):
                verdict.findings.append(kinds.CHECK_FAILED(None, f"The check {check.title} doesn't hold.", failures))
            else:
                verdict.passed.append(check)
        except ClusterError as error:
            verdict.findings.append(kinds.CHECK_INVALID(None, evidence=str(error).splitlines()))
    return verdict


def plan_gates(
    api: Api, checks: Sequence[Any], operation: str, nodes: Iterable[Node], out: Collection[str], due: Collection[str]
) -> Verdict:
    """The checks that the run must keep, and its refusals. `due` are the nodes that it will take out."""
    now = run_checks(api, checks, patient=False)
    if invalid := [found for found in now.findings if found.id == kinds.CHECK_INVALID.id]:
        return Verdict(findings=invalid)
    broken = [check for check in map(UserCheck.parse, checks) if check not in now.passed]
    verdict = Verdict(now.passed)
    for node in nodes:
        for check in (check for check in broken if check.digest in noted(node, operation)):
            verdict.passed.append(check)
            if node.name not in out and set(due) - {node.name}:
                summary = f"The check {check.title} held before this node's turn, and hasn't since."
                fix = "Remove the cause, or take the node back. Or take the check out of gpu_checks."
                verdict.findings.append(kinds.CHECK_FAILED(node.name, summary, fix=fix))
    return verdict


def noted(node: Node, operation: str) -> list[str]:
    text = node.annotations.get(label.CHECKS)
    stored = parse_versioned(text, f"Node {node.name}") if text else {}
    return stored["checks"] if stored.get("operation") == operation else []


def note(api: Api, node: str, operation: str, checks: Iterable[UserCheck]) -> None:
    text = json.dumps({"format": FORMAT, "operation": operation, "checks": [check.digest for check in checks]})
    update_node(api, node, annotations={label.CHECKS: text})


def forget(api: Api, node: str) -> None:
    update_node(api, node, annotations={label.CHECKS: None})

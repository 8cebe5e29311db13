# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a plan says of its pace: how many nodes go at once, who waits and why, and until when."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..cluster.plan import NodePlan
from ..model.lookup import name_of, some
from ..reports import NodeRow
from ..reports.view import counted, duration
from .fleet import Fleet
from .hours import Hours


def pace_text(fleet: Fleet) -> str:
    text, domains = f"{counted(fleet.limit, 'node')} at once", fleet.domains
    among = f"{counted(len(domains.limits), 'domain')} of {domains.key}"
    return f"{text}, and {fleet.choices.max_unavailable_per_domain} in each of {among}" if domains.key else text


def schedule_lines(turns: Sequence[NodePlan], fleet: Fleet, hours: Hours, now: float) -> Iterator[str]:
    choices = fleet.choices
    if fleet.domains.key:
        yield f"Pace: {pace_text(fleet)}."
    if choices.forks and choices.forks < min(fleet.limit, len(turns)):
        yield f"Ansible's forks let only {choices.forks} of {fleet.limit} move at once. Add --forks {2 * fleet.limit}."
    if busy := [name_of(plan.host) for plan in turns if fleet.awaited(plan)]:
        wait = f"waits, cordoned, for up to {duration(choices.drain.wait_for_jobs_timeout)}"
        then = "is left for a later run" if choices.defers else wait
        yield f"Busy with jobs, and so last: {some(busy)}. One that is still busy then {then}."
    if hours.deadline is not None:
        yield f"Deadline: {hours.as_date(hours.deadline)}{', which has passed' * (now >= hours.deadline)}."
    if hours.windows and (change := hours.next_change(now)):
        state = "open until" if hours.is_open(now) else "closed. The next opens on"
        yield f"Window: {state} {hours.as_date(change)}."


def with_waits(rows: Sequence[NodeRow], turns: Sequence[NodePlan], fleet: Fleet) -> list[NodeRow]:
    """An awaited pod finishes by itself, so it is no eviction."""
    awaited = {name_of(plan.host): [pod.title for pod in fleet.awaited(plan)] for plan in turns}

    def row_with(row: NodeRow, pods: list[str]) -> NodeRow:
        evictions = [title for title in row.details.get("evictions", ()) if title not in pods]
        wait = f"{'deferred by' if fleet.choices.defers else 'waits for'} {counted(len(pods), 'pod')}"
        details = {**row.details, "evictions": evictions, "awaited": pods}
        return replace(row, reason="; ".join(filter(None, (row.reason, wait))), details=details)

    return [row_with(row, awaited[row.node]) if awaited.get(row.node) else row for row in rows]

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which node may start: a window that slides over the plan's order. Pure logic."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from .domains import Domains
from .hours import CLOSED, LATE, Hours

AFTER_CANARY = "gpu_canary lets only the first node go"
DEFERRED = "it runs jobs, and gpu_on_busy defers it"
AS_ASKED = (LATE, CLOSED, AFTER_CANARY, DEFERRED)  # the reasons for which the user leaves a node out


class State(Enum):
    WAITING = auto()
    AT_WORK = auto()
    OVER = auto()


@dataclass
class Entry:
    node: str
    host: str  # the inventory host whose tasks do its work
    takes_turn: bool = True
    out: bool = False  # of service, when the round began
    has_turn: bool = False  # from an earlier run, so it counts against the limit already
    alone: bool = False  # no other turn starts beside its own
    gated: bool = False  # the user's checks follow its turn
    state: State = State.WAITING
    passed_over: bool = False  # it was asked for out of its time, and couldn't wait
    started: float = 0.0
    seconds: float | None = None  # that its turn took, if it went through


@dataclass
class Queue:
    entries: list[Entry] = field(default_factory=list)
    limit: int = 1
    hours: Hours = field(default_factory=Hours)
    domains: Domains = field(default_factory=Domains)
    defers: bool = False
    stopped_at: str = ""  # the first node that failed
    last_start: float = 0.0
    canary: str = ""  # the only node that may be taken out

    @classmethod
    def of(cls, entries: Iterable[Entry], limit: int, hours: Hours | None = None) -> Queue:
        """Puts nodes that are out first, and those that need no turn last."""
        ordered = sorted(entries, key=lambda entry: (not entry.has_turn, not entry.out, not entry.takes_turn))
        return cls(ordered, limit, hours or Hours())

    def single_out(self, resumed: Collection[str]) -> None:
        """Has the checks follow each turn that can go alone: the first, and those that did in an earlier run."""
        fresh = [entry for entry in self.entries if entry.takes_turn and not entry.out]
        for entry in (*(fresh if self.limit == 1 else fresh[:1]), *(e for e in self.entries if e.node in resumed)):
            entry.alone = entry.gated = True

    def entry_for(self, node: str) -> Entry:
        return next(entry for entry in self.entries if entry.node == node)

    def waiting_on(self, host: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.host == host and entry.state is State.WAITING), None)

    def stop_at(self, node: str) -> None:
        self.stopped_at = self.stopped_at or node

    def drop_lost(self, hosts_left: Collection[str]) -> None:
        """Ends the entries of hosts that Ansible has dropped, which it does without running their `rescue`."""
        left = set(hosts_left)
        for entry in self.entries:
            if entry.state is not State.OVER and entry.host not in left:
                if entry.state is State.AT_WORK:
                    self.stop_at(entry.node)
                entry.state = State.OVER

    def refusal(self, entry: Entry, now: float) -> str:
        """Why the node must stay as it is. One that is out goes on: stopping would only leave it so."""
        if entry.out:
            return ""
        if self.stopped_at:
            return f"the run stopped at {self.stopped_at}"
        if entry.takes_turn and self.canary not in ("", entry.node):
            return AFTER_CANARY
        return self.hours.refusal(now) if entry.takes_turn else ""

    def pass_over(self, entry: Entry) -> None:
        """Ends the entry of a node that stays as it is. Checks that were to follow it follow the next."""
        entry.state = State.OVER
        if entry.gated and (following := self.first_waiting):
            following.alone = following.gated = True

    @property
    def first_waiting(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.takes_turn and entry.state is State.WAITING), None)

    @property
    def at_work(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.takes_turn and entry.state is State.AT_WORK]

    def is_next(self, entry: Entry) -> bool:
        """A node whose domain is full lets others by, unless they must see its turn first."""
        taken = [other.node for other in self.at_work]
        waiting = (other for other in self.entries if other.takes_turn and other.state is State.WAITING)
        return entry is next((other for other in waiting if other.alone or other.out or self._fits(other, taken)), None)

    def _fits(self, entry: Entry, taken: Collection[str]) -> bool:
        """With none of its neighbours at work there is nothing to wait for, and a look at the cluster decides."""
        return self.domains.has_room_for(entry.node, taken) or not self.domains.neighbours(entry.node, taken)

    def has_room_for(self, entry: Entry) -> bool:
        """Nodes that were out are finished before another is taken: the cause of their trouble may hit it too."""
        if entry.has_turn or not entry.takes_turn:
            return True
        at_work = self.at_work
        if not (entry.out or self._fits(entry, [other.node for other in at_work])):
            return False
        limit = 1 if any(other.alone for other in (entry, *at_work)) else self.limit
        return len(at_work) < limit and (entry.out or not any(other.out for other in at_work))

    def may_start(self, entry: Entry) -> bool:
        return self.has_room_for(entry) and (entry.has_turn or not entry.takes_turn or self.is_next(entry))

    def obstacle(self, entry: Entry) -> str:
        """What keeps a node from starting now, in a play that has an order of its own."""
        earlier = self.entries[: self.entries.index(entry)] if entry.takes_turn and not entry.out else []
        for other in earlier:
            if (other.out or other.alone) and (other.state is State.WAITING or other.passed_over):
                return f"{other.node} has to be through first"
        return "" if self.has_room_for(entry) else "the play's `serial` is above what may be out now"

    def batches(self) -> dict[str, list[int]]:
        """For each host, the batches in which it works, for a play that can't slide.

        Batch 0 has its turns already, and the negative ones go next: out of service without one, or down in a domain.
        Batch 1 follows them, and has the first of the nodes that serve.
        """
        found: dict[str, list[int]] = {}
        batch, size, out, taken = 0, self.limit, True, list[str]()
        for entry in self.entries:
            own, early = (
                found.setdefault(entry.host, []),
                entry.out or (entry.takes_turn and entry.node in self.domains.down),
            )
            full = entry.takes_turn and (entry.alone or size >= self.limit or not self._fits(entry, taken))
            if (batch in map(abs, own)) or (not entry.has_turn and (full or out != early)):
                batch, size, taken = batch + 1, 0, []
            taken += [entry.node] * entry.takes_turn
            own.append(-batch if early and not entry.has_turn else batch)
            size, out = size + (self.limit if entry.alone else entry.takes_turn), early
        first = min((number for own in found.values() for number in own if number > 0), default=1)
        return {host: [1 if number == first else number for number in own] for host, own in found.items()}

    def progress(self, own: Entry, now: float) -> tuple[int, int, float | None]:
        """The number of this turn, of how many, and the seconds that are left if any turn has shown them."""
        turns = [entry for entry in self.entries if entry.takes_turn and self.canary in ("", entry.node)]
        waiting = [entry.node for entry in turns if entry.state is State.WAITING]
        number = sum(entry.state is not State.WAITING and entry.started <= own.started for entry in turns)
        known = [entry.seconds for entry in turns if entry.seconds is not None]
        if not known:
            return number, len(turns), None
        usual = statistics.fmean(known)
        rests = [max(usual - (now - entry.started), 0) for entry in self.at_work]
        by_domain = Counter(self.domains.of[name] for name in waiting if name in self.domains.of)
        longest = max(
            (math.ceil(count / self.domains.limits[domain]) for domain, count in by_domain.items()), default=0
        )
        left = max((usual * len(waiting) + sum(rests)) / self.limit, usual * longest, *rests)
        return number, len(turns), left

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Letting a host's node start, once it is next and the budget has room."""

from __future__ import annotations

import time
from collections.abc import Collection
from enum import Enum, auto

from .outcome import Outcome, Status
from .queue import Entry, Queue, State
from .run import Run

_POLL_SECONDS = 0.1
_FIRST_LOOK_SECONDS = 20
_LAST_LOOK_SECONDS = 7200  # for those further back, should the next in line be dropped


class Answer(Enum):
    START = auto()
    STAY = auto()  # the run has stopped, or its time is up
    ASK_AGAIN = auto()


def admit(run: Run, host: str, hosts_left: Collection[str], in_order: bool) -> Answer:
    """Waits for the host's next node to be due. Without `in_order`, the caller's batches have seen to that.

    A waiting task can't learn that Ansible has dropped a host, and only a new one can. So the first in line is told to
    ask again, at intervals that grow with the turn that it waits for.
    """
    asked, seen, give_up = time.time(), None, time.time() + _LAST_LOOK_SECONDS
    while time.time() < give_up:
        if seen != (seen := run.queue_version()):
            with run.queue() as queue:
                queue.drop_lost(hosts_left)
                entry = queue.waiting_on(host)
                if entry is None or declines(run, queue, entry):
                    return Answer.STAY
                if queue.may_start(entry) or not in_order:
                    _start(run, queue, entry)
                    return Answer.START
                if entry is queue.first_waiting:
                    give_up = max(asked, queue.last_start) + max(_FIRST_LOOK_SECONDS, (asked - queue.last_start) / 2)
        time.sleep(_POLL_SECONDS)
    return Answer.ASK_AGAIN


def admit_now(run: Run, host: str, hosts_left: Collection[str]) -> bool:
    """For a play of the user's. Under `linear`, a task that waited would hold up the hosts that it waits for."""
    with run.queue() as queue:
        queue.drop_lost(hosts_left)
        entry = queue.waiting_on(host)
        if entry is None or declines(run, queue, entry):
            return False
        if obstacle := queue.obstacle(entry):
            entry.state, entry.passed_over = State.OVER, True
            run.note(entry.node, Outcome(Status.WAITING, f"{obstacle}; run the playbook again"))
            return False
        _start(run, queue, entry)
        return True


def _start(run: Run, queue: Queue, entry: Entry) -> None:
    entry.state = State.AT_WORK
    entry.started = queue.last_start = time.time()
    run.save(Entry, entry, entry.host)
    run.note(entry.node, Outcome(Status.INTERRUPTED))


def declines(run: Run, queue: Queue, entry: Entry) -> bool:
    """Ends the entry if its node must stay as it is. What an earlier round did to the node stays on record."""
    reason = queue.refusal(entry, time.time())
    if reason:
        earlier = run.find(Outcome, entry.node)
        if entry.state is State.AT_WORK or earlier is None:
            run.note(entry.node, Outcome(Status.WAITING, reason))
        entry.state = State.OVER
    return bool(reason)

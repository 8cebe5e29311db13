# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What was read from each host, on its way to the task that judges them all.

As a variable, every value of it would pass through Ansible's templating, and be copied for each later task.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..engine.store import Store


@dataclass(frozen=True)
class Reading:
    facts: dict[str, Any] = field(default_factory=dict)
    error: str = ""  # why there are none
    rehearsal: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """What holds for the reading of every host."""

    operation: str | None  # to rehearse
    components: list[str]  # that a migration purges
    second_chance: bool


def with_readings(store: Store, hosts: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """A `hosts` option, with each entry that is marked as `stored` filled in."""
    return [
        {**host, **vars(store.find(Reading, host["name"]) or Reading())} if host.get("stored") else host
        for host in hosts
    ]

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the tasks on a host need to know of its turn. It loads no Kubernetes client."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class HostTurn:
    token: str = ""  # empty: the host has no turn in this run, or has had it
    out: bool = False  # of service, from the drain to the proof
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the role host_driver_purge, in place of its own
    phase: str = ""  # the last that gpu_operator_migrate has taken it to in this run


@dataclass(frozen=True)
class OwnRun:
    """A run whose steps stand in a playbook of the user's."""

    options: Mapping[str, Any] = field(repr=False)  # as the task that began it gave them
    due: frozenset[str] = frozenset()  # the hosts with work
    goes: bool = False
    refused: bool = True
    failure: str = ""  # that has ended it early

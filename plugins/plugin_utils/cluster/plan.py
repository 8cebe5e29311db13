# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a run is going to do with each node, and what a migration does beyond that."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..model.finding import Finding
from ..model.hosts import Host
from ..model.workloads import Pod
from .enrolment import Enrolment
from .eviction import DrainPolicy

MIGRATE = "migrate"  # from the start
RESUME = "resume"  # it is out of service already
CLEAN_AGAIN = "clean-again"  # the operator's driver runs, and host packages are back
ROLL_BACK = "roll-back"
DISCARD = "discard"  # nothing to roll back but a snapshot
UNREAD = "unread"  # the host gave no facts, or has no Node
SKIP = "skip"


@dataclass(frozen=True)
class Choices:
    """What the user has decided."""

    driver_owner: str = "operator"
    max_unavailable: str = "1"
    topology_key: str = ""
    max_unavailable_per_domain: str = "1"
    forks: int | None = None  # how many hosts Ansible works on at once
    defers: bool = False  # a node with awaited pods is left for a later run
    skip_nodes: tuple[str, ...] = ()
    canary: bool = False
    keeps_order: bool = False  # of the play, in which the user's own tasks reach the hosts
    drain: DrainPolicy = field(default_factory=DrainPolicy)
    allow_host_processes: bool = False  # gpu_allow_host_processes
    allow_control_plane: bool = False  # gpu_allow_control_plane
    allow_controller_node: bool = False  # gpu_allow_controller_node
    waive: tuple[str, ...] = ()  # gpu_waive: finding ids


@dataclass(frozen=True)
class NodePlan:
    host: Host
    action: str
    reason: str = ""
    resources: dict[str, int] | None = None  # what it must offer afterwards; None: there is no baseline
    evictions: tuple[Pod, ...] = ()
    drains: bool = True
    cordons: bool = False  # it takes a turn although nothing is evicted
    awaits: str = ""  # without gpu_wait_for_jobs, the selector of the pods that its drain waits for
    unmet: tuple[Finding, ...] = ()  # why it won't end as asked. The other nodes go on, and the run fails


@dataclass(frozen=True)
class MigrationPlan:
    choices: Choices
    nodes: tuple[NodePlan, ...]  # in the order of work
    chart_version: str = ""
    values: dict[str, Any] = field(default_factory=dict, repr=False)  # what Helm will be given
    effective_values: dict[str, Any] = field(default_factory=dict, repr=False)  # over the chart's defaults
    groups: dict[str, tuple[str, str]] = field(default_factory=dict)  # each node's driver group, and its version
    plugin_configs: dict[str, str] = field(default_factory=dict)  # those that the operator's plugin will have
    enrolments: tuple[Enrolment, ...] = ()  # what the beginning does to the cluster's nodes

    @property
    def work(self) -> list[NodePlan]:
        return [plan for plan in self.nodes if plan.action != SKIP]

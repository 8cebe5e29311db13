# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The few pods whose events and logs are worth a request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from ..model.node import gpu_resources
from ..model.workloads import Pod
from .pods import crashes, has_started, outlived_a_reload
from .view import ClusterView, Machine

MAX_INSPECTED = 24


def pods_to_inspect(view: ClusterView) -> list[Pod]:
    """Taken in turn from each kind of trouble, so that the first few cover them all."""
    by_trouble = defaultdict(list)
    for machine in view.machines:
        if machine.node and machine.node.ready:  # another's kubelet would keep us waiting for the log
            for rank, pod in _worth_inspecting(machine):
                by_trouble[rank, pod.component or "", pod.phase].append(pod)
    return [pod for turn in zip_longest(*(by_trouble[key] for key in sorted(by_trouble))) for pod in turn if pod]


def _worth_inspecting(machine: Machine) -> Iterator[tuple[int, Pod]]:
    node = machine.node
    lacking = node and (not machine.offers_gpus or gpu_resources(node.capacity) != gpu_resources(node.allocatable))
    for pod in machine.pods:
        if pod.finished or pod.deleted:
            continue
        if (pod.component and not pod.ready) or (pod.component == "plugin" and lacking):
            yield 0, pod
        elif (pod.phase == "Pending" and not has_started(pod)) or (pod.gpus and crashes(pod)):
            yield 1, pod
        elif pod.gpus and outlived_a_reload(machine, pod):
            yield 2, pod

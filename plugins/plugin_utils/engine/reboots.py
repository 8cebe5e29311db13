# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What an operation must know to bring a node back from a reboot as it was."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..checks import run_kinds as kinds
from ..cluster.survey import Cluster
from ..model.finding import Finding
from ..model.hosts import Host
from ..model.lookup import own_gpus
from ..model.node import Node, describe_resources, gpu_resources
from ..state import labels as label
from .proof import Goal


def has_plugin(node: Node, cluster: Cluster) -> bool:
    return any(pod.component == "plugin" for pod in cluster.pods_on(node.name))


def mig_layout(host: Host, node: Node) -> list[list[str]]:
    """The instances that we have to make again, with the host's own driver."""
    layout = [list(gpu.mig_devices) for gpu in own_gpus(host)]
    return layout if any(layout) and host.has_host_driver and not _has_mig_manager(node) else []


def check_return(node: Node, cluster: Cluster, goal: Goal, layout: Sequence[Sequence[str]]) -> Iterator[Finding]:
    """A node that can't meet its goal would stay cordoned, and one without a goal would serve unproven."""
    if gpu_resources(node.capacity) and not has_plugin(node, cluster):
        yield kinds.PLUGIN_UNKNOWN(node.name, "", [capacity_line(node)])
    sliced = node.sliced or any(name.startswith(label.MIG_RESOURCE) for name in goal.resources or ())
    if sliced and not layout and not _has_mig_manager(node):
        yield kinds.MIG_LOST(node.name, "", [capacity_line(node)])


def capacity_line(node: Node) -> str:
    return f"Its capacity is {describe_resources(node.capacity)}"


def _has_mig_manager(node: Node) -> bool:
    """It splits the GPUs again by itself, unless the fence keeps it off the node."""
    return label.MIG_STATE in node.labels and not node.fenced

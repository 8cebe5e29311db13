# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What `device_plugin` does with one node: first its runtime, and in the second round its plugin."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

from ...cluster.counts import due_resources
from ...cluster.node_update import read_node, update_node
from ...cluster.plan import RESUME
from ...cluster.survey import read_plugin_configs
from ...engine import proof
from ...engine.operation import Proof, TakeOut, Tasks, Work
from ...engine.outcome import Outcome, Status
from ...engine.proof import Goal
from ...engine.tools import Tools
from ...kube import paths
from ...model.facts import Facts
from ...model.lookup import own_gpus
from ...model.node import Node
from ...model.sharing import read_sharing
from ...model.workloads import DaemonSet
from ...operator.probes import run_gpu_pod
from ...state import labels as label
from ...state.turns import Turn
from .release import wait_for_rollout


@dataclass(frozen=True)
class SetRuntime(Work):
    @property
    def tasks(self) -> Tasks:
        return Tasks(
            serving="" if self.plan.action == RESUME else "device_plugin_fetch", drained="device_plugin_runtime"
        )

    def try_first(self, tools: Tools) -> None:
        proof.pull_test_images(tools, self.name)

    def take_out(self, tools: Tools, node: Node, turn: Turn | None) -> TakeOut:
        return replace(super().take_out(tools, node, turn), work={"goal": asdict(Goal(self.plan.resources))})

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        _prove_runtime(tools, self.name)
        if self.plan.resources:
            proof.prove_drained(tools, self.name, Goal(self.plan.resources))
        return Proof(Outcome(Status.RUNTIME_SET))


@dataclass(frozen=True)
class ProveRuntime(Work):
    """For a node whose runtime needs no change, and which offers no GPUs yet."""

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        _prove_runtime(tools, self.name)
        return Proof(Outcome(Status.WAITING))


@dataclass(frozen=True)
class ProvePlugin(Work):
    daemonset: tuple[str, str]
    needs_label: bool
    is_stuck: bool

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        host = self.plan.host
        if self.needs_label:
            update_node(tools.api, self.name, {label.GPU_PRESENT: "true"})
        if self.is_stuck:
            proof.restart_plugin(tools.api, self.name)
        wait_for_rollout(tools.api, *self.daemonset, self.name, tools.timeouts.timeout)
        goal = Goal(host.expected_resources or self._due(tools), len(own_gpus(host)))
        outcome = proof.prove_serving(tools, self.name, goal)
        return Proof(replace(outcome, driver=host.driver_version), changed=self.needs_label or self.is_stuck)

    def _due(self, tools: Tools) -> dict[str, int] | None:
        """For a while, the Node still shows what the plugin's earlier config gave."""
        plugin, node = (
            DaemonSet(tools.api.get(paths.of("daemonsets", *self.daemonset))),
            read_node(tools.api, self.name),
        )
        configs = read_plugin_configs(tools.api, None, [plugin]).get(plugin.title, {})
        return due_resources(
            self.plan.host, node, read_sharing(plugin, configs, [node.labels.get(label.PLUGIN_CONFIG, "")])
        )


def _prove_runtime(tools: Tools, name: str) -> None:
    """Has a pod that asks no plugin list the GPUs."""
    proof.wait_for_boot(tools, name)
    run_gpu_pod(tools.api, name, None, tools.probe)

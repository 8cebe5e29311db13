# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What `device_plugin` does with one node: the layers that it lacks, from the lowest up, and their proofs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...checks.driver_target import module_type_for
from ...cluster.counts import due_resources
from ...cluster.node_update import read_node, read_pods_on, update_node
from ...cluster.plan import RESUME
from ...engine import proof
from ...engine.operation import Proof, TakeOut, Tasks, Work
from ...engine.outcome import Outcome, Status
from ...engine.proof import Goal
from ...engine.tools import Tools
from ...kube.errors import ClusterError
from ...model.facts import Facts
from ...model.lookup import own_gpus
from ...model.node import Node, gpu_resources
from ...operator.probes import Probe, pull_images, run_gpu_pod
from ...operator.proof import STANDALONE_STACK, restart_stuck_pods
from ...state import labels as label
from ...state.plugin_change import load_plugin_change
from ...state.turns import Turn
from .plan import Layers, runtime_state
from .release import PluginSettings, Wanted
from .rollout import Rollout


@dataclass(frozen=True)
class ServeNode(Work):
    plan: Layers
    settings: PluginSettings
    wanted: Wanted

    @property
    def tasks(self) -> Tasks:
        plan = self.plan
        if not (plan.driver or plan.toolkit or plan.runtime):
            return Tasks()
        variables = {
            "version": plan.driver,
            "module_type": module_type_for(plan.host),
            "runtime": plan.runtime,
            "toolkit_offered": plan.host.rehearsal.toolkit_offered,
        }
        return Tasks("" if plan.action == RESUME else "device_plugin_fetch", "device_plugin_host", variables=variables)

    @property
    def goes_back_unasked(self) -> bool:
        return self.plan.renews and not self.plan.driver

    def try_first(self, tools: Tools) -> None:
        proof.pull_test_images(tools, self.name)
        pull_images(tools.api, self.name, images_of(self.wanted), pull_probe(tools, self.wanted))

    def take_out(self, tools: Tools, node: Node, turn: Turn | None) -> TakeOut:
        return replace(super().take_out(tools, node, turn), touched=not self.plan.drains, work=self.plan.work)

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        plan, api = self.plan, tools.api
        host = replace(plan.host, facts=facts) if plan.driver else plan.host
        proof.wait_for_boot(tools, self.name, host.facts.boot_id or "" if plan.driver else "")
        node = read_node(api, self.name)
        offers = bool(gpu_resources(node.allocatable))
        if plan.runtime or (runtime_state(self.wanted) and not offers and not plan.renews):
            run_gpu_pod(api, self.name, None, tools.probe, self.wanted.runtime_class)  # it asks no plugin
        if plan.renews and (change := load_plugin_change(api)) and change.went_back:
            raise ClusterError("The change has failed on another node, and was taken back.")
        if needs_label := not self.wanted.lands_on(node):
            update_node(api, self.name, {label.GPU_PRESENT: "true"})
        # One that met the old runtime, or lost its registration, offers nothing until it starts again.
        stuck = not offers and any(pod.component == "plugin" for pod in read_pods_on(api, self.name))
        renewed = Rollout(tools, self.settings, self.wanted).renew(self.name)
        if (stuck or self.tasks.on_host) and not renewed:
            proof.restart_plugin(api, self.name)
        due = plan.driver and not host.expected_resources and due_resources(host, node, self.wanted.sharing_on(node))
        goal = Goal(due or plan.resources, len(own_gpus(host)))
        if plan.drains or plan.cordons or plan.action == RESUME:
            outcome = Outcome(proof.prove_restarted(tools, self.name, goal))
        else:
            outcome = proof.prove_serving(tools, self.name, goal)
        return Proof(replace(outcome, driver=host.driver_version), changed=needs_label or stuck or renewed)

    def undo(self, tools: Tools) -> Work | None:
        if self.plan.driver:
            return RemoveDriver(self.plan)
        change = load_plugin_change(tools.api)
        return (
            EarlierPlugin(self.plan, self.settings, self.wanted) if change and self.name in change.resources else None
        )


@dataclass(frozen=True)
class EarlierPlugin(Work):
    plan: Layers
    settings: PluginSettings
    wanted: Wanted

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        tools.say(f"{self.name}: going back to its earlier plugin")
        resources = Rollout(tools, self.settings, self.wanted).take_back(self.name)
        restart_stuck_pods(tools.api, self.name, STANDALONE_STACK)
        proof.prove_restarted(tools, self.name, Goal(resources))
        return Proof(Outcome(Status.ROLLED_BACK))


@dataclass(frozen=True)
class RemoveDriver(Work):
    """Makes the host blank again. A toolkit that it had before stays."""

    plan: Layers

    @property
    def tasks(self) -> Tasks:
        components = ["driver", *["toolkit"] * self.plan.first_toolkit]
        return Tasks(drained="device_plugin_go_back", variables={"components": components})

    def on_drained(self, tools: Tools, turn: Turn) -> Mapping[str, Any]:
        return {"boot_id": ""}  # the Node may still report the boot before

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        proof.wait_for_boot(tools, self.name, facts.boot_id or "")
        if facts.install_method != "none":
            raise ClusterError(f"{self.name} still has a driver.")
        pull_images(tools.api, self.name, [tools.probe.image], tools.probe)  # a pod still starts
        return Proof(Outcome(Status.ROLLED_BACK))


def images_of(wanted: Wanted) -> list[str]:
    return sorted({image for daemonset in (wanted.daemonset, *wanted.companions) for image in daemonset.images})


def pull_probe(tools: Tools, wanted: Wanted) -> Probe:
    """Pull secrets work only in their own namespace."""
    secrets = tuple(wanted.daemonset.pull_secrets)
    return replace(
        tools.probe, pull_secrets=secrets, namespace=wanted.daemonset.namespace if secrets else tools.probe.namespace
    )

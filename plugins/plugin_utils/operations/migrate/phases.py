# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The cluster's side of one node's migration, and of its way back. Each step can be repeated."""

from __future__ import annotations

from dataclasses import replace

from ...cluster import fence
from ...cluster.controller import wait_for_controller
from ...cluster.enrolment import stand_in_record
from ...cluster.evidence import explain
from ...cluster.node_update import read_node, stamped, update_node
from ...cluster.waiting import pod_states, wait_for_node
from ...engine.proof import wait_in_turn
from ...engine.tools import Tools
from ...kube import paths
from ...kube.api import Object
from ...kube.errors import ClusterError, DeadlineError
from ...kube.values import lookup
from ...model.node import Node, describe_resources, gpu_resources
from ...model.workloads import Pod
from ...operator import standalone
from ...operator.images import Driver, driver_for, has_licence
from ...operator.probes import Probe
from ...operator.proof import (
    STANDALONE_STACK,
    Stack,
    free_gpus,
    operator_stack,
    prove_gpus,
    resource_complaint,
    restart_stuck_pods,
    wait_for_fresh_status,
    wait_for_resources,
    wait_for_stack,
)
from ...operator.succession import end_orphans
from ...operator.trial import Trial, try_node
from ...state import labels as label
from ...state.labels import Phase
from ...state.record import NodeRecord, load_cluster_record, store_cluster_record
from ...state.turns import Turn
from .cdi_hook import borrows_hook, lend_hook

_OTHER_OPERANDS = ("gfd", "mps", "dcgm", "dcgm-exporter")


class Phases:
    def __init__(self, tools: Tools, name: str) -> None:
        self.tools, self.api, self.timeouts, self.name = tools, tools.api, tools.timeouts, name
        self.node = read_node(self.api, name)

    @property
    def record(self) -> NodeRecord:
        if self.node.record is None:
            raise ClusterError(f"{self.name} has no migration record. Run `migrate` again.")
        return self.node.record

    def try_first(self, kernel: str, known_broken: bool) -> None:
        """Tries the node while it still serves. That NFD has labelled it proves that the operator will see it."""
        wait_for_controller(self.api, self.tools.probe.namespace, self.timeouts.resource_timeout)
        self.node = wait_for_node(self.api, self.name, self.timeouts.resource_timeout, _nfd_complaint)
        driver = self._driver()
        if driver is None and self.record.driver_owner == "operator":
            raise ClusterError(f"No NVIDIADriver selects {self.name}, so it would get no driver.")
        labels = {**self.node.labels, **fence.handed_over(self.node, self.record)}
        trial = Trial(
            node=self.name,
            labels={name: value for name, value in labels.items() if value is not None},
            required=operator_stack(self._policy(), [label.DEPLOY_DRIVER]).components,
            optional=(*_OTHER_OPERANDS, *(["mig-manager"] if self.record.mig_profile else [])),
            driver=driver,
            kernel=kernel,
            # On a migrated node, host packages have come back, and their purge is the cure.
            known_broken=known_broken or self.node.phase == Phase.DONE,
        )
        try_node(self.api, trial, self.timeouts, self.tools.probe)

    def require_ready(self) -> None:
        if not self.node.ready and self.node.phase not in label.OUT_OF_SERVICE:
            raise ClusterError(f"{self.name} isn't Ready, so it can't be drained. Fix it, or use gpu_skip_nodes.")

    def require_baseline(self) -> None:
        if self.record.resources is None:
            raise ClusterError(f"{self.name} gave no baseline to verify it against. Set gpu_expected_resources.")

    def require_way_back(self, resources: dict[str, int] | None) -> None:
        if self.node.record is None and (migration := load_cluster_record(self.api)):
            self.node = update_node(self.api, self.name, record=stand_in_record(migration, resources))
        if not self.record.way_back:
            raise ClusterError(f"{self.name} has no host driver to go back to. Finish it with migrate.")

    def remove_plugins(self, turn: Turn, phase: Phase) -> None:
        """Fences both plugins off the drained node, and enters the phase."""
        record = self.record
        if record.timeline.get("cordoned") != turn.since:
            record = replace(record, timeline={"cordoned": turn.since})
        record = replace(record, proven_boot="")
        labels = {**fence.emptied(), label.PHASE: phase}
        self.node = update_node(self.api, self.name, labels, stamped(record, phase), cordoned=True)
        end_orphans(self.api, self.name)
        if self.node.ready:  # a kubelet that is down removes no pod, and the reboot will
            self._wait_until_plugins_are_gone()
        self._forget_gfd_labels()

    def mark_cleaned(self) -> bool:
        self._require(Phase.DRAINED, Phase.CLEANED)
        self._enter(Phase.CLEANED)
        return True

    def hand_over(self) -> bool:
        self._require(Phase.CLEANED, Phase.HANDED_OVER, Phase.DONE)
        if self.node.phase == Phase.DONE:
            return False
        if self.node.phase == Phase.HANDED_OVER:
            restart_stuck_pods(self.api, self.name, operator_stack(self._policy()))
            return False
        self._wait_until_blank()
        self._enter(Phase.HANDED_OVER, fence.handed_over(self.node, self.record), operator_ran=True)
        return True

    def prove_first_boot(self) -> bool:
        """So that a second reboot meets the runtime's config as the operator's toolkit leaves it."""
        self._require(Phase.HANDED_OVER, Phase.DONE)
        if self.node.phase == Phase.DONE or self.record.proven_boot not in ("", self.node.boot_id):
            return False
        self._prove(operator_stack(self._policy()), self.tools.probe)
        record = replace(self.record, proven_boot=read_node(self.api, self.name).boot_id)
        self.node = update_node(self.api, self.name, record=record, cordoned=True)
        return True

    @property
    def owes_second_reboot(self) -> bool:
        return self.node.phase == Phase.HANDED_OVER and self.record.proven_boot == self.node.boot_id

    def await_second_boot(self) -> bool:
        self._require(Phase.HANDED_OVER)
        stack = operator_stack(self._policy())
        wait_for_fresh_status(self.api, self.name, self.record.proven_boot, stack, self.timeouts)
        return False

    def prove_migrated(self) -> NodeRecord:
        """Proves the node under the operator. Returns the record that it gets with the phase `done`."""
        self._require(Phase.HANDED_OVER, Phase.DONE)
        if self.node.phase == Phase.DONE:
            return self.record
        driver, probe = self._driver(), self.tools.probe
        if driver and has_licence(driver.spec):
            probe = replace(probe, licence_timeout=self.timeouts.resource_timeout)
        self._prove(operator_stack(self._policy()), probe)
        version = str(driver.spec["version"]) if driver else self.record.driver_before
        return stamped(replace(self.record, driver_after=version, operator_ran=True), "in-service")

    def prove_rolled_back(self) -> NodeRecord:
        """Lets the earlier plugin back, and proves it. Returns the record that it gets with the phase `pending`."""
        self._require(Phase.ROLLING_BACK, Phase.PENDING)
        if self.node.phase == Phase.PENDING:
            return self.record
        self._reopen_migration()
        self._wait_until_blank()
        if borrows_hook(self.record):
            lend_hook(self.api, self.name, self._policy()["spec"], self.tools.probe)
        self.node = update_node(self.api, self.name, fence.handed_back(self.node, self.record), cordoned=True)
        by_operator = self.record.served_by == "operator"
        stack = operator_stack(self._policy(), self.record.held_back) if by_operator else STANDALONE_STACK
        self._prove(stack, self.tools.probe)
        return stamped(replace(self.record, driver_after=None, operator_ran=False), "in-service")

    def correct_record(self, resources: dict[str, int]) -> None:
        if self.node.record and self.record.resources != resources:
            self.node = update_node(self.api, self.name, record=replace(self.record, resources=resources))

    def prove_joined(self, expected: dict[str, int] | None) -> None:
        self.node = wait_for_node(self.api, self.name, self.timeouts.resource_timeout, _nfd_complaint)
        policy = self._policy()
        if self.node.fenced or not driver_for(policy, self.api.items(paths.NVIDIA_DRIVERS), self.node.labels):
            raise ClusterError(f"{self.name} has no host driver, and is fenced or in no driver group. Run `diagnose`.")
        pods = wait_for_stack(self.api, self.name, operator_stack(policy), self.timeouts)
        wait_for_resources(self.api, self.name, self.timeouts, lambda node: resource_complaint(node, expected))
        if free_gpus(self.api, read_node(self.api, self.name)):
            prove_gpus(self.api, self.name, expected, pods, self.timeouts, self.tools.probe)

    def _forget_gfd_labels(self) -> None:
        """GFD's NodeFeature outlives its pod, and would go on publishing the old driver's version."""
        query = {"fieldSelector": f"metadata.name=nvidia-features-for-{self.name}"}
        for stale in self.api.items(paths.of("nodefeatures"), **query):
            self.api.delete(paths.of("nodefeatures", stale["metadata"]["namespace"], stale["metadata"]["name"]))

    def _wait_until_plugins_are_gone(self) -> None:
        """The operator's toolkit rewrites the runtime's config as it stops, so it must be gone before we edit that."""
        left: list[Pod] = []
        for pods in pod_states(self.api, self.name, self.tools.pace.drain.timeout):
            left = [pod for pod in pods if pod.operand or pod.component in ("plugin", "gfd", "mps")]
            if not left:
                return
        raise DeadlineError(f"{left[0].title} is still on {self.name}.\n{explain(self.api, left[0])}")

    def _wait_until_blank(self) -> None:
        """So that the resources which we verify afterwards are the new plugin's, and not a stale report."""

        def complaint(node: Node) -> str:
            if not node.ready:
                return "it isn't Ready"
            offered = gpu_resources(node.allocatable)
            return f"a plugin that we don't know still offers {describe_resources(offered)}" if offered else ""

        if self.node.fenced and label.STANDALONE not in self.node.labels:
            self.node = wait_for_node(self.api, self.name, self.timeouts.resource_timeout, complaint)

    def _prove(self, stack: Stack, probe: Probe) -> None:
        pods = wait_in_turn(self.tools, self.name, stack)
        prove_gpus(self.api, self.name, self.record.resources, pods, self.timeouts, probe)

    def _enter(self, phase: Phase, labels: fence.Labels | None = None, operator_ran: bool = False) -> None:
        record = stamped(replace(self.record, operator_ran=self.record.operator_ran or operator_ran), phase)
        self.node = update_node(self.api, self.name, {**(labels or {}), label.PHASE: phase}, record, cordoned=True)

    def _require(self, *phases: Phase) -> None:
        if self.node.phase not in phases:
            raise ClusterError(f"{self.name} is in the phase {self.node.phase}; this step follows {phases[0]}.")

    def _reopen_migration(self) -> None:
        record = load_cluster_record(self.api)
        if record is None:
            raise ClusterError("The cluster's migration record is gone, so the earlier plugin can't be brought back.")
        if record.finished:
            store_cluster_record(self.api, replace(record, finished=False))
        if self.record.served_by == "standalone":
            for plugin in record.plugins:
                if not plugin.owner:
                    standalone.bring_back(self.api, plugin)
                elif not any(map(self.api.find_like, plugin.daemonsets)):
                    raise ClusterError(f"Only {plugin.owner} can bring the earlier plugin back. Run `rollback`.")

    def _policy(self) -> Object:
        policy = next(self.api.items(paths.CLUSTER_POLICIES), None)
        if policy is None:
            raise ClusterError("The cluster has no ClusterPolicy: the operator is gone. Run migrate again.")
        return policy

    def _driver(self) -> Driver | None:
        if self.record.driver_owner != "operator":
            return None
        policy = self._policy()
        by_group = lookup(policy, "spec.driver.useNvidiaDriverCRD")
        drivers = list(self.api.items(paths.NVIDIA_DRIVERS)) if by_group else []
        return driver_for(policy, drivers, {**self.node.labels, **self.record.group_labels})


def _nfd_complaint(node: Node) -> str:
    if label.OS_ID in node.labels and label.OS_VERSION in node.labels:
        return ""
    return "NFD hasn't labelled it, so the operator can't choose its driver. See whether NFD's worker runs there."

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Takes the cluster or one node to a phase of the migration, or back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..plugin_utils.ansible import options as shared
from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.cluster.enrolment import Known
from ..plugin_utils.cluster.node_update import read_node
from ..plugin_utils.kube.api import Api
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.model.hosts import parse_expected_resources
from ..plugin_utils.operations.migrate.cluster_steps import ClusterSteps, InheritedValues
from ..plugin_utils.operations.migrate.node_steps import NodeSteps
from ..plugin_utils.operator.settings import OperatorSettings
from ..plugin_utils.operator.trial import FirstPull, try_images
from ..plugin_utils.state import labels as label
from ..plugin_utils.state.record import NodeRecord, load_cluster_record

_CLUSTER_PHASES = ("begun", "finished", "reverted")
_PROOFS = ("pulled", "runtime-proven", "first-boot-proven", "rebooted")  # the node's label doesn't show them
_OUTCOMES = {label.DONE: "migrated", label.PENDING: "rolled-back"}


class ActionModule(ClusterAction):
    MODULE = "gpu_operator_migrate"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        phase, node = options["phase"], options["node"]
        if bool(node) == (phase in _CLUSTER_PHASES):
            raise ClusterError(
                f"The phase {phase} is " + ("the cluster's: give no node." if node else "a node's: name it.")
            )
        if self.check_mode:
            return {"changed": _differs(self.connect(), phase, node)}
        api = self.connect_to_change()
        return self._node_step(api, options) if node else self._cluster_step(api, options)

    def _cluster_step(self, api: Api, options: dict[str, Any]) -> dict[str, Any]:
        settings = OperatorSettings.from_options(options["operator"])
        chart, timeout = options["standalone_chart"], options["proof"]["timeout"]
        steps = ClusterSteps(api, self.helm(api), settings, chart, self.this_run.folder, timeout)
        if options["phase"] == "begun":
            known = {name: Known(**facts) for name, facts in options["plan"].get("known", {}).items()}
            pulls = [FirstPull(**pull) for pull in options["plan"].get("first_pulls", ())]
            probe = shared.probe(api, options["proof"], self.say)

            def try_first(namespace: str) -> None:
                try_images(api, pulls, replace(probe, namespace=namespace))

            return {"changed": steps.begin(known, InheritedValues(**options["plan"].get("carried", {})), try_first)}
        if options["phase"] == "finished" and self.this_run.failed_node():
            return {}
        return {"changed": steps.finish() if options["phase"] == "finished" else steps.revert()}

    def _node_step(self, api: Api, options: dict[str, Any]) -> dict[str, Any]:
        phase = options["phase"]
        steps = NodeSteps(
            api=api,
            name=options["node"],
            pace=shared.pace(api, options["pace"]),
            timeouts=shared.timeouts(options["proof"]),
            probe=shared.probe(api, options["proof"], self.say),
            say=self.say,
        )
        if expected := parse_expected_resources(options["expected_resources"], steps.name):
            steps.correct_record(expected)
        changed = {
            "pulled": lambda: steps.pull(options["kernel"], known_broken=bool(expected)),
            label.DRAINED: steps.drain,
            "runtime-proven": steps.prove_runtime,
            label.CLEANED: steps.mark_cleaned,
            label.HANDED_OVER: steps.hand_over,
            "first-boot-proven": steps.prove_first_boot,
            "rebooted": steps.await_second_boot,
            label.DONE: steps.finish,
            label.ROLLING_BACK: steps.start_rollback,
            label.PENDING: steps.finish_rollback,
        }[phase]()
        record = steps.node.record or NodeRecord()
        if phase == label.DRAINED:
            # Said now, since a host that becomes unreachable ends the playbook before its report.
            self.say(
                f"{steps.name} is out of service. Should this run break off, run the same command again to continue, "
                "or `rollback` with the same options to go back."
            )
        if phase in _OUTCOMES:
            driver = record.driver_after or record.driver_before
            done = phase == label.DONE
            self.this_run.note(
                steps.name, status=_OUTCOMES[phase], timeline=record.timeline, driver=driver, snapshot=done
            )
        return {
            "changed": changed,
            "phase": steps.node.phase,
            "boot_id": steps.node.boot_id if steps.node.ready else "",
            "reboot_required": phase == "first-boot-proven" and steps.owes_second_reboot,
            "mig_layout": record.mig_layout,
            "operator_ran": record.operator_ran,
            "borrowed_hook": steps.borrowed_hook() if phase == label.ROLLING_BACK else "",
        }


def _differs(api: Api, phase: str, name: str) -> bool:
    if name:
        return phase not in _PROOFS and read_node(api, name).phase != phase
    record = load_cluster_record(api)
    return record is None if phase == "begun" else record is not None and (phase == "reverted" or not record.finished)

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the three modules that change a running operator share: plan, ask, act, and report."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from ..checks import access, run_kinds
from ..checks import rollout_kinds as kinds
from ..checks.catalogue import apply_waivers
from ..checks.refusals.assumptions import check_rights
from ..checks.system_labels import check_system_labels
from ..cluster import holds
from ..cluster.rights import missing_rights
from ..cluster.survey import read_whole_cluster
from ..engine.order import set_aside
from ..engine.start import check_settings, check_user_checks, controller_boot_id
from ..engine.turn_taking import Pace
from ..engine.verification import check_findings
from ..engine.window import end_of_window
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.finding import ERROR, Finding
from ..model.hosts import Host, match_nodes
from ..model.node import gpu_resources
from ..operations.operator_change import steps
from ..operations.operator_change.checks import check_rollout, check_skipped
from ..operations.operator_change.node_turn import Tools
from ..operations.operator_change.rows import outcome_rows, planned_rows
from ..operations.operator_change.runner import Progress, Rollout
from ..operations.operator_change.steps import Scope, plan_steps
from ..operator.change import Change, ChangePlanner, is_paused
from ..operator.drivers import Operands, driver_pod
from ..operator.release import rehearse_release
from ..operator.settings import OperatorSettings
from ..operator.trial import untried
from ..reports import NodeRow, Report, terminal_text
from ..state.turns import unavailable_limit
from . import options as shared
from .cluster_action import ClusterAction
from .publish import CONTINUE, GO_AHEAD, publish


@dataclass(frozen=True)
class ChangePlan:
    change: Change
    progress: Progress
    scope: Scope
    pace: Pace
    findings: list[Finding]

    @property
    def refused(self) -> bool:
        return any(finding.severity == ERROR for finding in self.findings)

    @property
    def has_work(self) -> bool:
        nodes, release = self.progress.cluster.nodes, self.change.release
        labelling = any(step.labels for step in self.progress.doing(steps.JOIN, steps.KEEP))
        stale_holds = any(holds.hold_of(nodes[step.node]) and not step.behind for step in self.progress.steps)
        stale_pause = release and is_paused(release.values) and not any(step.behind for step in self.progress.steps)
        return bool(self.change.changed or self.progress.doing(*steps.TURNS) or labelling or stale_holds or stale_pause)

    @property
    def harmless(self) -> bool:
        """No GPU serves and no driver runs, as before a first install or after one that failed."""
        cluster = self.progress.cluster
        drivers = (driver_pod(cluster.pods_on(name)) for name in cluster.nodes)
        busy = any(map(steps.serves, cluster.nodes.values())) or any(pod and pod.ready for pod in drivers)
        return not busy and not any(step.drains for step in self.progress.steps)


class RolloutAction(ClusterAction):
    """A subclass names its PLAYBOOK and says what the change is."""

    PLAYBOOK = ""

    def wanted(self, planner: ChangePlanner, settings: OperatorSettings) -> Change:
        raise NotImplementedError

    def after_failure(self, plan: ChangePlan, failed: Rollout) -> Rollout | None:
        """A second rollout that has taken the first one back."""
        return None

    def advice(self, plan: ChangePlan) -> str:
        return CONTINUE

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        self.options = options
        confirmed = options["confirm"] and not self.check_mode
        try:
            self.settings = OperatorSettings.from_options(options["operator"])
            deadline = end_of_window(options["pace"]["stop_after"], datetime.now().astimezone())
            # The lease comes before the plan: what another run is still changing would make that stale.
            plan = self.plan(self._leased() if confirmed else self.connect())
            if not confirmed and self._may_go_unasked(plan):
                api = self._leased()
                plan = self.plan(api) if plan.has_work else plan
            going = not plan.refused and (confirmed or self._may_go_unasked(plan))
            result = self._act(plan, deadline, confirmed or plan.harmless) if going else self._stop(plan)
        except ClusterError as error:
            first, *rest = str(error).splitlines()
            publish(self, Report(self.PLAYBOOK, [kinds.ROLLOUT_FAILED(None, first, rest)]), options["report_dir"])
            raise
        finally:
            self.this_run.release_lease(self.connect())
        return {**result, "diff": plan.change.diffs} if self._task.diff and plan.change.diffs else result

    def plan(self, api: Api, change: Change | None = None) -> ChangePlan:
        cluster = read_whole_cluster(api)
        choices = shared.choices(self.options["pace"], self.options["consent"])
        hosts = match_nodes(map(Host.parse, self.options["hosts"]), cluster.nodes)
        aside = set_aside(hosts, choices)
        scope = Scope({host.node: host for host in hosts if host.node} if hosts else None, aside)
        helm = self.helm(api)
        change = change or self.wanted(ChangePlanner(api, helm, cluster, hosts, self.this_run.folder), self.settings)
        if change.release:
            rehearse_release(api, helm, change.release)
        operands = Operands.read(api, change.namespace)
        todo = plan_steps(cluster, operands, change, scope)

        known = {*cluster.nodes, *self.task_vars.get("groups", {}).get("all", ())}
        findings = [
            *(access.NO_NODE(host.name) for host in hosts if not host.node and host.name not in aside),
            *(run_kinds.SKIP_UNKNOWN(None, evidence=[name]) for name in choices.skip_nodes if name not in known),
            *check_settings(hosts, self.settings.driver_owner),
            *check_user_checks(api, self.options["checks"]),
            *check_rights(tuple(missing_rights(api))),
            *check_rollout(change, cluster, todo, scope, choices, controller_boot_id()),
            *check_skipped(todo),
            *check_system_labels(cluster.nodes.values(), change.release.effective if change.release else {}),
        ]
        pace = Pace(unavailable_limit(choices.max_unavailable, len(todo)), tuple(aside), choices.drain)
        return ChangePlan(
            change, Progress(cluster, operands, todo), scope, pace, apply_waivers(findings, choices.waive)
        )

    def roll_out(self, plan: ChangePlan, deadline: float | None = None, may_disrupt: bool = True) -> Rollout:
        api, proof = self.connect_to_change(), self.options["proof"]
        probe = shared.probe(api, proof, self.say)
        waive = (*probe.waive, *shared.names(self.options["consent"]["waive"]))
        tools = Tools(
            api=api,
            namespace=plan.change.namespace,
            pace=plan.pace,
            timeouts=shared.timeouts(proof),
            probe=replace(probe, namespace=plan.change.namespace, waive=waive),
            say=self.say,
        )
        rollout = Rollout(tools, self.helm(api), plan.change, plan.scope, deadline, may_disrupt)
        rollout.run(plan.progress)
        return rollout

    def _leased(self) -> Api:
        return self.start_run(self.options["wait"])

    def _may_go_unasked(self, plan: ChangePlan) -> bool:
        return not (self.check_mode or plan.refused) and (plan.harmless or not plan.has_work)

    def _stop(self, plan: ChangePlan) -> dict[str, Any]:
        report = self._report(plan, plan.findings, planned_rows(plan.progress))
        report = replace(report, unseen=untried(plan.progress.first_pulls(plan.change)))
        result = publish(self, report, self.options["report_dir"])
        if plan.has_work and not plan.refused:
            self.say(GO_AHEAD)
        return {**result, "changed": plan.has_work and self.check_mode}

    def _act(self, plan: ChangePlan, deadline: float | None, may_disrupt: bool) -> dict[str, Any]:
        if plan.progress.doing(*steps.TURNS):
            self.say(f"\n{terminal_text(self._report(plan, plan.findings, planned_rows(plan.progress)))}\n")
        rollout = self.roll_out(plan, deadline, may_disrupt)
        back = self.after_failure(plan, rollout) if rollout.failed else None
        outcomes, after = dict(rollout.outcomes), rollout.look()
        findings = [found for found in plan.findings if found.id not in _SEEN_AGAIN]
        findings += self._failures(
            rollout, "The change was taken back." if back and not back.failed else self.advice(plan)
        )
        if back:
            findings += self._failures(back, self.advice(plan))
            outcomes |= {name: o if o.error else replace(o, status="rolled-back") for name, o in back.outcomes.items()}
        findings += check_skipped(after.steps)
        if behind := [f"{step.node}: {step.reason}" for step in after.steps if step.behind]:
            findings.append(kinds.HELD(None, evidence=behind))
        if not rollout.failed:
            findings += check_findings(rollout.tools.api, self.options["checks"])
        report = self._report(plan, findings, outcome_rows(plan.progress, after, outcomes))
        return {**publish(self, report, self.options["report_dir"]), "changed": rollout.changed}

    def _failures(self, rollout: Rollout, fix: str) -> list[Finding]:
        errors = [(run_kinds.NODE_FAILED, name, o.error) for name, o in rollout.outcomes.items() if o.error]
        found = [*errors, *([(kinds.ROLLOUT_FAILED, None, rollout.error)] if rollout.error else [])]
        # Not through the kind, which would cut the pod's log short.
        return [
            Finding(kind.id, kind.severity, node, text.splitlines()[0], tuple(text.splitlines()[1:]), fix)
            for kind, node, text in found
        ]

    def _report(self, plan: ChangePlan, findings: list[Finding], rows: list[NodeRow]) -> Report:
        release, nodes = plan.change.release, plan.progress.cluster.nodes.values()
        cluster = {
            "order": [step.node for step in plan.progress.doing(*steps.TURNS)],
            "max_unavailable": plan.pace.limit,
            "total_gpu_count": sum(sum(gpu_resources(node.capacity).values()) for node in nodes),
        }
        if release:
            cluster |= {"chart_version": release.chart.version, "values": release.values}
        if plan.change.groups.wanted:
            cluster["driver_groups"] = plan.change.groups.wanted
        return Report(self.PLAYBOOK, findings, rows, cluster)


_SEEN_AGAIN = {kind.id for kind in (kinds.DRIVERS_RESTART, kinds.NO_GROUP, kinds.ON_THE_HOST, kinds.SKIP_LABEL)}

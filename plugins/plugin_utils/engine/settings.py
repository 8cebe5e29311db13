# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The settings of a run. They are resolved once, for the plan, and every later step gets the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ..cluster.controller import controller_pods, operator_namespace
from ..cluster.eviction import DrainPolicy
from ..cluster.plan import Choices
from ..kube import paths
from ..kube.api import Api
from ..kube.values import lookup
from ..model.lookup import names
from ..operator.probes import Probe
from ..operator.proof import Timeouts
from ..operator.settings import DEFAULT_CHART_VERSION, OperatorSettings, mirrored_image
from ..state.record import STATE_NAMESPACE
from .hours import Hours, parse_deadline, parse_windows

HOOKS = BEFORE_DRAIN, WHILE_DRAINED, AFTER_RETURN, ON_FAILURE = (
    "before_drain",
    "while_drained",
    "after_return",
    "on_failure",
)


@dataclass(frozen=True)
class ProofSettings:
    test_image: str = ""
    registry_mirrors: Mapping[str, str] = field(default_factory=dict)
    pull_secrets: tuple[str, ...] = ()
    timeouts: Timeouts = field(default_factory=Timeouts)
    waive: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, proof: Mapping[str, Any]) -> ProofSettings:
        return cls(
            test_image=proof["test_image"],
            registry_mirrors=proof["registry_mirrors"],
            pull_secrets=names(proof["pull_secrets"]),
            timeouts=Timeouts(proof["timeout"], proof["resource_timeout"], proof["max_restarts"]),
            waive=names(proof["waive"]),
        )

    def probe(self, api: Api, say: Callable[[str], None]) -> Probe:
        """How our test pods run: in the operator's namespace, where its pull secrets are."""
        policy = next(api.items(paths.CLUSTER_POLICIES), None)
        return Probe(
            image=mirrored_image(self.test_image, self.registry_mirrors),
            namespace=(operator_namespace(policy, controller_pods(api)) if policy else None) or STATE_NAMESPACE,
            pull_secrets=self.pull_secrets or tuple(lookup(policy, "spec.validator.imagePullSecrets", ())),
            timeout=self.timeouts.timeout,
            cdi=bool(lookup(policy, "spec.cdi.enabled")),
            sandbox_timeout=self.timeouts.resource_timeout,
            cuda_image=mirrored_image(f"nvcr.io/nvidia/gpu-operator:{DEFAULT_CHART_VERSION}", self.registry_mirrors),
            waive=self.waive,
            say=say,
        )


@dataclass(frozen=True)
class Settings:
    cluster: Mapping[str, Any] = field(default_factory=dict, repr=False)  # how to reach it
    choices: Choices = field(default_factory=Choices)
    operator: OperatorSettings = field(default_factory=OperatorSettings)
    proof: ProofSettings = field(default_factory=ProofSettings)
    confirmed: bool | None = None  # None: what disrupts nothing goes ahead
    hours: Hours = field(default_factory=Hours)
    hooks: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the paths of the task files
    goes_back: bool = False  # after a failure
    checks: tuple[Any, ...] = ()
    report_dir: str = "reports"

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Settings:
        pace, consent = options["pace"], options["consent"]
        operator = OperatorSettings.from_options(options["operator"])
        choices = Choices(
            driver_owner=operator.driver_owner,
            max_unavailable=pace["max_unavailable"],
            topology_key=pace["topology_key"],
            max_unavailable_per_domain=pace["max_unavailable_per_domain"],
            defers=pace["on_busy"] == "defer",
            skip_nodes=names(pace["skip_nodes"]),
            canary=pace["canary"],
            drain=DrainPolicy(
                delete_bare_pods=pace["delete_bare_pods"],
                delete_emptydir_data=pace["delete_emptydir_data"],
                timeout=pace["drain_timeout"],
                wait_for_jobs=pace["wait_for_jobs"],
                wait_for_jobs_timeout=pace["wait_for_jobs_timeout"],
            ),
            allow_host_processes=consent["host_processes"],
            allow_control_plane=consent["control_plane"],
            allow_controller_node=consent["controller_node"],
            waive=names(consent["waive"]),
        )
        return cls(
            cluster=options["cluster"],
            choices=choices,
            operator=operator,
            proof=ProofSettings.from_options({**options["proof"], "waive": choices.waive}),
            confirmed=options["confirm"],
            hours=Hours(parse_deadline(pace["stop_after"], datetime.now()), parse_windows(pace["window"])),
            goes_back=options["on_failure"] == "rollback",
            checks=tuple(options["checks"]),
            report_dir=options["report_dir"],
        )

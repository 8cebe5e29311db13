# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The option groups that modules share, as the values that the code works with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..cluster.eviction import DrainPolicy
from ..cluster.plan import Choices
from ..engine.turn_taking import Pace, resolve_limit
from ..kube import paths
from ..kube.api import Api
from ..kube.values import lookup
from ..model.workloads import release_of
from ..operator.probes import Probe
from ..operator.proof import Timeouts
from ..operator.settings import DEFAULT_CHART_VERSION, mirrored_image
from ..state.record import STATE_NAMESPACE


def names(given: list[str]) -> tuple[str, ...]:
    """A survey's answer is one string, with commas or line breaks."""
    return tuple(name for entry in given for name in entry.replace(",", " ").split())


def drain_policy(pace: Mapping[str, Any]) -> DrainPolicy:
    return DrainPolicy(
        delete_bare_pods=pace["delete_bare_pods"],
        delete_emptydir_data=pace["delete_emptydir_data"],
        timeout=pace["drain_timeout"],
        wait_for_jobs=pace["wait_for_jobs"],
        wait_for_jobs_timeout=pace["wait_for_jobs_timeout"],
    )


def pace(api: Api, given: Mapping[str, Any]) -> Pace:
    return Pace(resolve_limit(api, given["max_unavailable"]), names(given["skip_nodes"]), drain_policy(given))


def choices(pace: Mapping[str, Any], consent: Mapping[str, Any], driver_owner: str = "operator") -> Choices:
    return Choices(
        driver_owner=driver_owner,
        max_unavailable=pace["max_unavailable"],
        skip_nodes=names(pace["skip_nodes"]),
        drain=drain_policy(pace),
        allow_host_processes=consent["host_processes"],
        allow_control_plane=consent["control_plane"],
        allow_controller_node=consent["controller_node"],
        waive=names(consent["waive"]),
    )


def timeouts(proof: Mapping[str, Any]) -> Timeouts:
    return Timeouts(proof["timeout"], proof["resource_timeout"], proof["max_restarts"])


def probe(api: Api, proof: Mapping[str, Any], say: Callable[[str], None]) -> Probe:
    """Our pods run in the operator's namespace, where its pull secrets are."""
    policy = next(api.items(paths.CLUSTER_POLICIES), None)
    release = release_of(policy) if policy else None
    return Probe(
        image=mirrored_image(proof["test_image"], proof["registry_mirrors"]),
        namespace=release[0] if release else lookup(policy, "status.namespace", STATE_NAMESPACE),
        pull_secrets=tuple(proof["pull_secrets"] or lookup(policy, "spec.validator.imagePullSecrets", ())),
        timeout=proof["timeout"],
        cdi=bool(lookup(policy, "spec.cdi.enabled")),
        sandbox_timeout=proof["resource_timeout"],
        cuda_image=mirrored_image(f"nvcr.io/nvidia/gpu-operator:{DEFAULT_CHART_VERSION}", proof["registry_mirrors"]),
        waive=names(proof["waive"]),
        say=say,
    )

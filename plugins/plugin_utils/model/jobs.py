# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a Job makes up for a pod that is evicted."""

from __future__ import annotations

from dataclasses import dataclass

from ..kube.api import Object
from .workloads import Pod

_BY_SIGNAL = (137, 143)  # how a container ends that is told to, or is killed


@dataclass(frozen=True)
class Job:
    retries_left: int = 6
    retries_per_index: int | None = None
    on_eviction: str = "Count"  # the action of its podFailurePolicy

    @classmethod
    def parse(cls, raw: Object) -> Job:
        spec, status = raw["spec"], raw.get("status", {})
        failed = status.get("failed", 0) + len(status.get("uncountedTerminatedPods", {}).get("failed", ()))
        actions = filter(None, map(_action_on_eviction, spec.get("podFailurePolicy", {}).get("rules", ())))
        return cls(spec.get("backoffLimit", 6) - failed, spec.get("backoffLimitPerIndex"), next(actions, "Count"))

    def replaces(self, pod: Pod, evictions: int) -> bool:
        """`evictions` is how many of its pods go, this one among them."""
        if self.on_eviction != "Count":
            return self.on_eviction == "Ignore"
        index_is_over = self.retries_per_index is not None and pod.index_failures >= self.retries_per_index
        return evictions <= self.retries_left and not index_is_over


def _action_on_eviction(rule: Object) -> str:
    """A rule on exit codes may match, and so can't be relied on to ignore the eviction."""
    if any(condition["type"] == "DisruptionTarget" for condition in rule.get("onPodConditions") or ()):
        return rule["action"]
    codes = rule.get("onExitCodes")
    may_match = codes and any((code in codes["values"]) == (codes["operator"] == "In") for code in _BY_SIGNAL)
    return rule["action"] if may_match and rule["action"] != "Ignore" else ""

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a run did to one node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    SKIPPED = "skipped"
    UNCHANGED = "unchanged"
    WAITING = "waiting"  # its turn didn't come
    HELD = "held"  # the same, and it is held back from the operator's own rollout
    INTERRUPTED = "interrupted"  # its turn began, and nothing more was heard
    FAILED = "failed"
    ROLLED_BACK = "rolled-back"
    MIGRATED = "migrated"
    REPAIRED = "repaired"
    PATCHED = "patched"
    REBOOTED = "rebooted"
    RELEASED = "released"
    VERIFIED = "verified"
    BUSY = "busy"
    UPGRADED = "upgraded"
    MOVED = "moved"
    RESTARTED = "restarted"
    SERVING = "serving"


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str = ""
    error: str = ""
    timeline: Mapping[str, float] = field(default_factory=dict)
    driver: str | None = None  # None: not known
    snapshot: bool | None = None  # None: as in the plan
    kernel: str | None = None  # None: not known

    @property
    def failed(self) -> bool:
        return bool(self.error) or self.status is Status.INTERRUPTED

    def after(self, earlier: Outcome | None) -> Outcome:
        """This outcome, with what it leaves open taken from the earlier one. No error is forgotten."""
        if earlier is None:
            return self
        error = "\n".join(filter(None, (earlier.error, self.error)))
        return Outcome(
            status=self.status,
            reason=error.partition("\n")[0] or self.reason,
            error=error,
            timeline=self.timeline or earlier.timeline,
            driver=self.driver or earlier.driver,
            snapshot=earlier.snapshot if self.snapshot is None else self.snapshot,
            kernel=self.kernel or earlier.kernel,
        )

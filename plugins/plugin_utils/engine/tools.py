# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What an operation works with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..kube.api import Api
from ..kube.helm import Helm
from ..operator.probes import Probe
from ..operator.proof import Timeouts
from .settings import Settings
from .turn_taking import Pace


@dataclass(frozen=True)
class Tools:
    api: Api
    settings: Settings
    cache: Path  # for charts; it goes with the run
    say: Callable[[str], None]
    pace: Pace = field(default_factory=Pace)  # known once there is a plan

    @property
    def helm(self) -> Helm:
        return Helm(self.api, self.settings.cluster.get("helm_binary") or "helm")

    @property
    def timeouts(self) -> Timeouts:
        return self.settings.proof.timeouts

    @cached_property
    def probe(self) -> Probe:
        return self.settings.proof.probe(self.api, self.say)

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Variables and Helm values that have no effect, since nothing reads their names."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from ..kube.values import UnknownValue
from ..model.finding import WARNING, Finding
from .catalogue import declare

MISSPELT = declare(
    "setting-misspelt",
    "A variable or a Helm value has no effect, and its name is nearly that of one which protects or limits.",
    "Correct its name.",
    waivable=True,
)
UNKNOWN = declare(
    "value-unknown",
    "A variable or a Helm value has no effect, since nothing reads that name.",
    "Correct it, or take it out.",
    WARNING,
    harmless="It resembles no setting that protects or limits.",
)

_PROTECTING = (
    "upgradePolicy waitForCompletion podSelector autoUpgrade maxUnavailable maxParallelUpgrades updateStrategy "
    "rollingUpdate nodeSelector affinity tolerations migStrategy runtimeClassName deviceListStrategy"
)


def check_misspelling(summary: str, harmful: bool) -> Finding:
    return (MISSPELT if harmful else UNKNOWN)(None, summary)


def check_values(unknown: Iterable[UnknownValue]) -> list[Finding]:
    def protects(value: UnknownValue) -> bool:
        keys = f"{value.name}.{value.nearest}".lower().split(".")
        section, _, switch = value.nearest.rpartition(".")
        if value.name == value.nearest or (switch in ("enabled", "default") and value.name.startswith(f"{section}.")):
            return True
        return any(get_close_matches(key, _PROTECTING.lower().split(), 1, 0.8) for key in keys)

    return [check_misspelling(str(value), protects(value)) for value in unknown]

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Variables whose names are nearly ours, and so have no effect."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

_SIMILAR = 0.72
_SURE = 0.8  # below that, the name may well be the user's own
_SHARED, _OPERATOR = "gpu_", "gpu_operator_"
# Left at its default, one of these lets a run do more than was asked.
_PROTECTING = {
    _SHARED: "hosts kubeconfig context node_name skip_nodes max_unavailable stop_after wait_for_jobs checks on_failure "
    "second_reboot expected_resources driver_owner driver_groups upgrade_groups repair_rollback",
    _OPERATOR: "values values_files",
    "device_plugin_": "values",
    "unattended_upgrades_": "patterns extra_patterns withhold_kernel",
    "host_driver_purge_": "components default_handler boot_id runtime_proof",
}
PROTECTING = frozenset(prefix + ending for prefix, endings in _PROTECTING.items() for ending in endings.split())


@dataclass(frozen=True)
class Misspelling:
    name: str
    nearest: str
    harmful: bool

    def __str__(self) -> str:
        return f"The variable {self.name} has no effect in gpuops.nvidia. Is it {self.nearest}?"


def misspellings(given: Iterable[str], known: Collection[str]) -> list[Misspelling]:
    """A name like none of ours is taken for the user's own."""
    found = []
    for name in sorted(set(given).difference(known)):
        # AWX passes an earlier job's stats on as variables.
        if name.lower().startswith(tuple(_PROTECTING)) and not name.endswith("_result"):
            likeness, nearest = max((_likeness(name.lower(), other), other) for other in known)
            if likeness >= _SIMILAR:
                found.append(Misspelling(name, nearest, nearest in PROTECTING and likeness >= _SURE))
    return found


def _likeness(name: str, known: str) -> float:
    """Without the prefixes, which would make any two names alike. People mix up those of related roles."""
    (prefix, ending), (known_prefix, known_ending) = _split(name), _split(known)
    related = known_prefix in (prefix, _SHARED) or ((prefix, known_prefix) == (_SHARED, _OPERATOR) and "_" in ending)
    within = difflib.SequenceMatcher(None, ending, known_ending).ratio() - (prefix != known_prefix) / 100
    whole = difflib.SequenceMatcher(None, name, known).ratio()
    return max(within if related else 0, whole if whole > 0.92 else 0)  # the slip may be in the prefix


def _split(name: str) -> tuple[str, str]:
    prefix = max(filter(name.startswith, _PROTECTING), key=len)
    return prefix, name.removeprefix(prefix)

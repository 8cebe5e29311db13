# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Variables whose names are nearly ours, and so have no effect."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

_SIMILAR = 0.72
_CROWDED, _SURE = ("gpu_driver_", "gpu_node_"), 0.8  # people have many names of their own that start like these
_GUESSES = {
    **dict.fromkeys(("skip", "skip_hosts", "exclude_nodes", "exclude_hosts"), "gpu_skip_nodes"),
    **dict.fromkeys(("wait_for_completion", "wait_for_pods"), "gpu_wait_for_jobs"),
    **dict.fromkeys(("maintenance_window", "maintenance_windows"), "gpu_window"),
}
_SHARED, _OPERATOR = "gpu_", "gpu_operator_"
# Left at its default, one of these lets a run do more than was asked.
_PROTECTING = {
    _SHARED: "hosts kubeconfig context node_name skip_nodes max_unavailable stop_after wait_for_jobs checks on_failure "
    "second_reboot expected_resources driver_owner driver_groups upgrade_groups repair_rollback "
    "topology_key max_unavailable_per_domain window on_busy hooks",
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
    """A name like none of ours is taken for the user's own, and one that starts with `_` for some role's."""
    found = []
    for name in sorted(name for name in set(given).difference(known) if not name.startswith("_")):
        lower = name.lower()
        likeness, nearest = max(
            ((1.0, other) for other in difflib.get_close_matches(lower, known, 1, 0.92)), default=(0.0, "")
        )
        if lower.startswith(tuple(_PROTECTING)) and not nearest:  # else the slip may be in the prefix
            guessed = _GUESSES.get(_split(lower)[1])
            likeness, nearest = (1.0, guessed) if guessed else max((_likeness(lower, other), other) for other in known)
        # AWX passes an earlier job's stats on as variables.
        if likeness >= _SIMILAR and not name.endswith("_result"):
            sure = likeness >= _SURE or not nearest.startswith(_CROWDED)
            found.append(Misspelling(name, nearest, nearest in PROTECTING and sure))
    return found


def _likeness(name: str, known: str) -> float:
    """Without the prefixes, which would make any two names alike. People mix up those of related roles."""
    (prefix, ending), (known_prefix, known_ending) = _split(name), _split(known)
    related = known_prefix in (prefix, _SHARED) or ((prefix, known_prefix) == (_SHARED, _OPERATOR) and "_" in ending)
    return (
        difflib.SequenceMatcher(None, ending, known_ending).ratio() - (prefix != known_prefix) / 100 if related else 0
    )


def _split(name: str) -> tuple[str, str]:
    prefix = max(filter(name.startswith, _PROTECTING), key=len)
    return prefix, name.removeprefix(prefix)

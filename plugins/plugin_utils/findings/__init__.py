# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The rules behind `plan` and `diagnose`: pure functions from hosts and a cluster to findings."""

from __future__ import annotations

from . import rollout_kinds, run_kinds, system_labels
from .catalogue import CATALOGUE, apply_waivers, declare
from .diagnosis import diagnose
from .diagnosis.scene import Scene
from .driver_target import check_driver_target
from .finding import ERROR, INFO, WARNING, Finding
from .refusals import check_drains, check_migration

__all__ = [
    "CATALOGUE",
    "ERROR",
    "INFO",
    "WARNING",
    "Finding",
    "Scene",
    "apply_waivers",
    "check_drains",
    "check_driver_target",
    "check_migration",
    "declare",
    "diagnose",
    "rollout_kinds",
    "run_kinds",
    "system_labels",
]

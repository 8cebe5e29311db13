# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Splitting GPUs as they were. MIG instances don't outlive a reboot, and rollback and repair reboot."""

from __future__ import annotations

from typing import Sequence

from .smi import ListedGpu, read_smi
from .system import HostError, System

Layout = Sequence[Sequence[str]]  # for each GPU, its MIG profiles
_TIMEOUT = 120


def plan_commands(gpus: Sequence[ListedGpu], layout: Layout) -> list[list[str]]:
    """Only adds. A GPU that has instances got them from someone's boot script, and is left to it."""
    commands = []
    for index, (gpu, profiles) in enumerate(zip(gpus, layout)):
        if not profiles or gpu.mig_devices:
            continue
        if gpu.mig_mode != "enabled":
            commands.append(["nvidia-smi", "-i", str(index), "-mig", "1"])
        # Small instances first could leave no place where a large one fits.
        largest_first = sorted(profiles, key=lambda profile: profile.partition("g.")[0], reverse=True)
        commands.append(["nvidia-smi", "mig", "-i", str(index), "-cgi", ",".join(largest_first), "-C"])
    return commands


def restore_layout(system: System, layout: Layout, check_mode: bool) -> list[str]:
    smi, gpus = read_smi(system, True, _TIMEOUT)
    if len(gpus) != len(layout):
        raise HostError(f"The layout is for {len(layout)} GPUs, and nvidia-smi lists {len(gpus)}. {smi.message}")
    commands = plan_commands(gpus, layout)
    for command in [] if check_mode else commands:
        system.check(command, _TIMEOUT)
    return [" ".join(command) for command in commands]

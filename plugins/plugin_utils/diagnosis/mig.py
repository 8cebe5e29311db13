# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the GPUs' MIG mode, their instances and the device plugin's strategy fit together."""

from __future__ import annotations

from collections.abc import Iterator

from ..checks.catalogue import declare
from ..model.finding import PLUGIN, WARNING, Finding
from ..model.lookup import gpu_text, own_gpus, some
from ..state import labels as label
from .view import Machine

MISCONFIGURED = declare(
    "mig-misconfigured",
    "The GPUs' MIG mode, their instances and the device plugin's MIG strategy don't fit together.",
    "Make instances with nvidia-smi mig -cgi PROFILES -C, or turn MIG off with nvidia-smi -mig 0; under the operator, "
    "set the node's label nvidia.com/mig.config. Unless all instances on a node are alike, choose the strategy mixed.",
    layer=PLUGIN,
)


def check(machine: Machine) -> Iterator[Finding]:
    node, cluster = machine.node, machine.view.cluster
    gpus = own_gpus(machine.host) if machine.host else []
    if node and node.labels.get(label.MIG_STATE) in ("pending", "rebooting"):
        return  # the MIG manager is at work
    sliced = [gpu for gpu in gpus if gpu.mig_mode == "enabled"]
    empty = [gpu for gpu in sliced if not gpu.mig_devices]
    pending = [gpu for gpu in gpus if gpu.mig_mode and gpu.mig_pending not in (None, gpu.mig_mode)]
    if machine.uses_dra or not (sliced or pending):  # a DRA driver may make instances on demand
        return
    sharing = cluster.sharing_on(node) if cluster and node else None
    strategy = sharing.mig_strategy if sharing else None
    alike = len(sliced) == len(gpus) and len({profile for gpu in sliced for profile in gpu.mig_devices}) == 1
    evidence = [
        *(f"{gpu_text(gpu)}: MIG {gpu.mig_mode}, with {some(gpu.mig_devices, 7) or 'no instance'}" for gpu in gpus),
        f"The plugin's strategy is {strategy}" if strategy else "",
    ]
    if empty:
        summary = (
            f"MIG is on for {some(str(gpu.address) for gpu in empty)} without an instance, so nothing can run there."
        )
        others_serve = len(empty) < len(gpus) and strategy != "none" and (node is None or machine.offers_gpus)
        yield MISCONFIGURED(machine.name, summary, evidence, severity=WARNING if others_serve else "")
    elif sliced and strategy == "none" and not (node and node.sliced):
        summary = "MIG is on, and with the strategy none the plugin offers whole GPUs, on which no program can run."
        yield MISCONFIGURED(machine.name, summary, evidence)
    elif sliced and strategy == "single" and not alike and not machine.offers_gpus:
        summary = "The plugin's MIG strategy is single, which needs all GPUs split into instances of one profile."
        yield MISCONFIGURED(machine.name, summary, evidence)
    elif pending:
        summary = f"A change of MIG mode waits for the next reset of {some(str(gpu.address) for gpu in pending)}."
        fix = "Drain and reboot the node, or take the change back with nvidia-smi -mig."
        yield MISCONFIGURED(machine.name, summary, evidence, fix=fix, severity=WARNING)

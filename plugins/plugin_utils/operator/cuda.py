# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Proving that a pod can use CUDA. nvidia-smi also works with a dead fabric, or without nvidia-uvm."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace

from ..kube import paths
from ..kube.api import Api
from ..kube.errors import DeadlineError
from ..model.workloads import DaemonSet
from .probes import NO_PROGRAM, PodFailed, Probe, PullFailed, gpu_pod, pull_images, run_pod

CUDA_FAILED = "cuda-proof-failed"
_PROGRAM = "vectorAdd"  # what NVIDIA's own validator runs
# The sample is too new for the driver or the GPU, or the workloads that share the GPU have left it no memory.
_NO_VERDICT = re.compile(
    "driver version is insufficient|forward compatibility was attempted|no kernel image is available"
    "|unsupported toolchain|unsupported display driver|out of memory"
)


def prove_cuda(api: Api, node: str, resource: str, probe: Probe, runtime_class: str) -> str:
    """Runs NVIDIA's CUDA sample on one GPU. Returns why that couldn't be tried, or nothing if it has passed."""
    if CUDA_FAILED in probe.waive:
        return f"{CUDA_FAILED} is waived"
    validator = _validator_probe(api, probe)
    for candidate in (validator, probe) if validator.image not in ("", probe.image) else (probe,):
        spec = gpu_pod(candidate.image, [_PROGRAM], resource, runtime_class)
        spec["containers"][0]["env"].append({"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"})
        spec["containers"][0]["securityContext"] = {"runAsUser": 0}  # the device files may be for root alone
        try:
            run_pod(api, node, "gpu", "The CUDA test pod", spec, candidate)
        except PullFailed:
            continue
        except (PodFailed, DeadlineError) as error:
            if NO_PROGRAM in str(error):
                continue
            if found := _NO_VERDICT.search(str(error)):
                return f"{_PROGRAM} says: {found[0]}"
            raise PodFailed(
                f"{error}\nnvidia-smi works there and CUDA doesn't: see whether nvidia-uvm is loaded and, with "
                "NVSwitches, whether Fabric Manager runs. This test is yet to be confirmed on real GPUs. "
                f"If you know better, add {CUDA_FAILED} to gpu_waive."
            ) from None
        return ""
    return f"the test image has no {_PROGRAM}, and the node gets none from {validator.image}"


def pull_cuda_image(api: Api, node: str, probe: Probe) -> None:
    """Pulls the sample's image ahead of a drain, if the node can get it."""
    if CUDA_FAILED not in probe.waive and (validator := _validator_probe(api, probe)).image:
        with contextlib.suppress(PullFailed):
            pull_images(api, node, [validator.image], validator)


def _validator_probe(api: Api, probe: Probe) -> Probe:
    """With the image of the operator's validator, which its nodes have anyway, or else with NVIDIA's public one."""
    probe = replace(probe, retry_pulls=False)
    for daemonset in map(DaemonSet, api.items(paths.of("daemonsets", probe.namespace))):
        if daemonset.operand and daemonset.component == "validator":
            return replace(probe.with_secrets(daemonset.pull_secrets), image=daemonset.images[-1])
    return replace(probe, image=probe.cuda_image)

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Short-lived pods on one node: one that pulls images, and one that must see a GPU."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from . import labels as label
from . import paths
from .api import Api, Object
from .errors import ClusterError, DeadlineError
from .evidence import explain
from .waiting import states
from .workloads import PULL_FAILURES, Pod

PULL_PATIENCE = 25  # seconds: long enough for the kubelet's second try
_PULLED_BUT_NOT_STARTED = ("CreateContainerError", "RunContainerError", "CrashLoopBackOff")
# Without its licence a vGPU works at first, and is slowed down later.
_AWAIT_LICENCE = """nvidia-smi -L || exit
end=$(($(date +%s) + $1))
while nvidia-smi -q | grep 'License Status *: Unlicensed'; do
  [ "$(date +%s)" -lt "$end" ] || exit 1
  sleep 1
done"""


class GpuBusy(ClusterError):
    """The kubelet had no free GPU for the pod."""


class GpuPodFailed(ClusterError):
    """The pod ran, and saw no GPU."""


@dataclass(frozen=True)
class Probe:
    image: str
    namespace: str
    pull_secrets: tuple[str, ...] = ()
    timeout: int = 1200
    cdi: bool = False
    licence_timeout: int = 0  # if set, a vGPU must get its licence within so many seconds

    @property
    def command(self) -> list[str]:
        if not self.licence_timeout:
            return ["nvidia-smi", "-L"]
        return ["sh", "-c", _AWAIT_LICENCE, "sh", str(self.licence_timeout)]


def pull_images(api: Api, node: str, images: Sequence[str], probe: Probe) -> None:
    """Through the kubelet, so with the node's own mirrors and credentials. Nothing in the images is run."""
    containers = [
        {
            "name": f"image-{number}",
            "image": image,
            "command": ["/nothing-to-run"],
            "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        }
        for number, image in enumerate(images)
    ]
    with _running(api, node, "pull", {"containers": containers}, probe) as pods:
        for pod in pods:
            if all(c.started or c.waiting in _PULLED_BUT_NOT_STARTED for c in pod.containers):
                return
            if pod.finished:
                raise ClusterError(f"{node} didn't run the pod that pulls its images.\n{explain(api, pod)}")


def run_gpu_pod(api: Api, node: str, resource: str | None, probe: Probe, runtime_class: str = "") -> None:
    """Without a resource it asks the runtime itself for the GPUs, as a device plugin does."""
    container: Object = {
        "name": "gpu",
        "image": probe.image,
        "command": probe.command,
        # A CUDA image would otherwise refuse a driver that is older than its CUDA.
        "env": [{"name": "NVIDIA_DISABLE_REQUIRE", "value": "true"}],
    }
    if resource:
        container["resources"] = {"limits": {resource: 1}}
    else:
        container["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"})
        container["securityContext"] = {"privileged": True}  # the toolkit may be set to heed no other pod
    spec = {"containers": [container], **({"runtimeClassName": runtime_class} if runtime_class else {})}
    with _running(api, node, "gpu", spec, probe) as pods:
        give_up = None
        for pod in pods:
            if pod.containers[0].waiting in _PULLED_BUT_NOT_STARTED:  # the kubelet would try for ever
                give_up = give_up or time.monotonic() + PULL_PATIENCE
                if time.monotonic() >= give_up:
                    raise GpuPodFailed(f"The GPU test pod can't start on {node}.\n{explain(api, pod)}")
            if pod.phase == "Succeeded" or pod.containers[0].exit_code == 0:
                return
            if pod.reason == "UnexpectedAdmissionError" or pod.reason.startswith("OutOf"):
                raise GpuBusy(f"{node} gave the test pod no {resource}: {pod.message}")
            if pod.finished or pod.containers[0].exit_code:
                raise GpuPodFailed(f"The GPU test pod failed on {node}.\n{explain(api, pod)}")


class PullWatch:
    """Tells a registry's hiccup from an image that isn't there."""

    def __init__(self) -> None:
        self._failing_since: dict[str, float] = {}

    def hopeless(self, pod: Pod) -> str | None:
        for container in pod.containers:
            key = f"{pod.uid}/{container.name}"
            if container.waiting in PULL_FAILURES:
                since = self._failing_since.setdefault(key, time.monotonic())
                if container.waiting == "InvalidImageName" or time.monotonic() - since >= PULL_PATIENCE:
                    return container.image
        return None


@contextlib.contextmanager
def _running(api: Api, node: str, purpose: str, spec: Object, probe: Probe) -> Iterator[Iterator[Pod]]:
    name = f"gpuops-{purpose}-{time.time_ns():x}"
    pod = {
        "metadata": {"name": name, "labels": {label.PROBE: purpose}},
        "spec": {
            **spec,
            "nodeName": node,  # past the scheduler, and so past the cordon
            "restartPolicy": "Never",
            "activeDeadlineSeconds": probe.timeout + 60,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "imagePullSecrets": [{"name": secret} for secret in probe.pull_secrets],
        },
    }
    _remove_leftovers(api, node, purpose)
    api.create(paths.of("pods", probe.namespace), pod)
    try:
        yield _progress(api, node, name, probe)
    finally:
        api.delete(paths.of("pods", probe.namespace, name), gracePeriodSeconds=0)


def _remove_leftovers(api: Api, node: str, purpose: str) -> None:
    query = {"labelSelector": f"{label.PROBE}={purpose}", "fieldSelector": f"spec.nodeName={node}"}
    for pod in map(Pod.parse, api.items(paths.of("pods"), **query)):
        api.delete(paths.of("pods", pod.namespace, pod.name), gracePeriodSeconds=0)


def _progress(api: Api, node: str, name: str, probe: Probe) -> Iterator[Pod]:
    pulls = PullWatch()
    for items in states(api, paths.of("pods", probe.namespace), probe.timeout, fieldSelector=f"metadata.name={name}"):
        if not items:
            raise ClusterError(f"Someone deleted our pod {probe.namespace}/{name} on {node}.")
        pod = Pod.parse(items[0])
        yield pod
        if image := pulls.hopeless(pod):
            raise ClusterError(f"{node} can't pull the image {image}.\n{explain(api, pod)}")
    raise DeadlineError(f"Our pod on {node} hasn't run in {probe.timeout} s.\n{explain(api, pod)}")

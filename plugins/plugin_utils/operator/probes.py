# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Short-lived pods on one node: one that pulls images, and those that must run to their end."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...module_utils._host.redaction import redact_foreign
from ..cluster.evidence import explain
from ..cluster.stalls import SandboxWatch, failing_pull, refused_image
from ..cluster.waiting import states
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ClusterError, DeadlineError
from ..model.workloads import Pod
from ..state import labels as label

START_RETRY_SECONDS = 25  # seconds: long enough for the kubelet's second try
NO_PROGRAM = "not found in $PATH"  # runc's and crun's words
_PULLED_BUT_NOT_STARTED = (
    "CreateContainerError",
    "CreateContainerConfigError",
    "RunContainerError",
    "CrashLoopBackOff",
)
# The first pull comes before we have labelled the namespace, so it must pass any level of Pod Security.
_RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# Without its licence a vGPU works at first, and is slowed down later.
_AWAIT_LICENCE = """nvidia-smi -L || exit
end=$(($(date +%s) + $1))
while nvidia-smi -q | grep 'License Status *: Unlicensed'; do
  [ "$(date +%s)" -lt "$end" ] || exit 1
  sleep 1
done"""


class GpuBusy(ClusterError):
    """The kubelet had no free GPU for the pod."""


class PodFailed(ClusterError):
    """The pod's program failed, or couldn't be started."""


class PullFailed(ClusterError):
    """The node can't get the pod's image."""


@dataclass(frozen=True)
class Probe:
    image: str
    namespace: str
    pull_secrets: tuple[str, ...] = ()
    timeout: int = 3600
    cdi: bool = False
    licence_timeout: int = 0  # if set, a vGPU must get its licence within so many seconds
    sandbox_timeout: int = 300
    cuda_image: str = ""  # one with vectorAdd, for a cluster without the operator
    retry_pulls: bool = True  # False: we can do without the image, so the first failure ends the wait
    waive: tuple[str, ...] = ()  # gpu_waive
    say: Callable[[str], None] = lambda _message: None

    @property
    def command(self) -> list[str]:
        if not self.licence_timeout:
            return ["nvidia-smi", "-L"]
        return ["sh", "-c", _AWAIT_LICENCE, "sh", str(self.licence_timeout)]

    def with_secrets(self, secrets: Iterable[str]) -> Probe:
        return replace(self, pull_secrets=tuple(sorted({*self.pull_secrets, *secrets})))


def pull_images(api: Api, node: str, images: Sequence[str], probe: Probe) -> None:
    """Through the kubelet, so with the node's own mirrors and credentials. Nothing in the images is run."""
    containers = [
        {
            "name": f"image-{number}",
            "image": image,
            "command": ["/nothing-to-run"],
            "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
            "securityContext": _RESTRICTED,
        }
        for number, image in enumerate(images)
    ]
    with _running(api, node, "pull", {"containers": containers}, probe) as pods:
        for pod in pods:
            if all(c.started or c.waiting in _PULLED_BUT_NOT_STARTED for c in pod.containers):
                return
            if pod.finished:
                raise ClusterError(f"{node} didn't run the pod that pulls its images.\n{explain(api, pod)}")


def gpu_pod(image: str, command: Sequence[str], resource: str | None, runtime_class: str = "") -> Object:
    """The spec of a pod with a GPU. Without a resource it asks the runtime itself for them, as a device plugin does."""
    container: Object = {
        "name": "gpu",
        "image": image,
        "command": list(command),
        # A CUDA image would otherwise refuse a driver that is older than its CUDA.
        "env": [{"name": "NVIDIA_DISABLE_REQUIRE", "value": "true"}],
    }
    if resource:
        container["resources"] = {"limits": {resource: 1}}
    else:
        container["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"})
        container["securityContext"] = {"privileged": True}  # the toolkit may be set to heed no other pod
    return {"containers": [container], **({"runtimeClassName": runtime_class} if runtime_class else {})}


def run_gpu_pod(api: Api, node: str, resource: str | None, probe: Probe, runtime_class: str = "") -> None:
    """Runs nvidia-smi in the test image."""
    run_pod(api, node, "gpu", "The GPU test pod", gpu_pod(probe.image, probe.command, resource, runtime_class), probe)


def run_pod(api: Api, node: str, purpose: str, title: str, spec: Object, probe: Probe) -> None:
    """Runs a pod of one container, and returns once that has ended well."""
    with _running(api, node, purpose, spec, probe) as pods:
        give_up = None
        for pod in pods:
            container = pod.containers[0]
            if container.waiting in _PULLED_BUT_NOT_STARTED:  # the kubelet would try for ever
                give_up = give_up or time.monotonic() + START_RETRY_SECONDS
                if time.monotonic() >= give_up or NO_PROGRAM in container.message:
                    raise PodFailed(f"{title} can't start on {node}.\n{explain(api, pod)}")
            if pod.phase == "Succeeded" or container.exit_code == 0:
                return
            if pod.reason == "UnexpectedAdmissionError" or pod.reason.startswith("OutOf"):
                raise GpuBusy(f"{title} got no room on {node}: {pod.message}")
            if pod.finished or container.exit_code:
                raise PodFailed(f"{title} failed on {node}.\n{explain(api, pod)}")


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
    sandbox, told = SandboxWatch(api, probe.sandbox_timeout), False
    for items in states(api, paths.of("pods", probe.namespace), probe.timeout, fieldSelector=f"metadata.name={name}"):
        if not items:
            raise ClusterError(f"Someone deleted our pod {probe.namespace}/{name} on {node}.")
        pod = Pod.parse(items[0])
        yield pod
        if failing := failing_pull(pod):
            if (image := refused_image(pod)) or not probe.retry_pulls:
                raise PullFailed(f"{node} can't pull the image {image or failing.image}.\n{explain(api, pod)}")
            if not told:
                told = True
                probe.say(f"{node}: a pull failed, and the kubelet tries again: {redact_foreign(failing.message)}")
        if sandbox.stalled(pod):
            raise PodFailed(f"{node} can't set up our pod.\n{explain(api, pod)}")
    if not (probe.retry_pulls or pod.containers[0].started):
        raise PullFailed(f"{node} hasn't pulled {pod.containers[0].image} in {probe.timeout} s.")
    raise DeadlineError(f"Our pod on {node} hasn't run in {probe.timeout} s.\n{explain(api, pod)}")

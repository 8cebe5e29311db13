# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Trying a node while it still serves: all that its turn will need and that can be shown before the cordon."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..cluster.node_update import read_node, read_pods_on
from ..cluster.waiting import states
from ..kube import paths
from ..kube.api import Api
from ..kube.errors import ClusterError, DeadlineError
from ..model.workloads import DaemonSet, environment
from ..state import labels as label
from .headers import NO_HEADERS, foreseen_driver_pod, prove_headers
from .holders import require_no_holders
from .images import (
    Driver,
    driver_container,
    driver_daemonset,
    driver_image,
    lands_on,
    operator_version,
    tag_fits,
    with_kernel,
)
from .probes import GpuBusy, PodFailed, Probe, pull_images
from .proof import Timeouts, free_gpus, run_workload

FAILS_ALREADY = "proof-fails-already"


@dataclass(frozen=True)
class Trial:
    """What a node's turn will bring."""

    node: str
    labels: Mapping[str, str]  # as they will be then
    required: Sequence[str]  # the operands without which it can't serve, but for the driver
    optional: Sequence[str] = ()
    driver: Driver | None = None  # None: no driver pod starts
    kernel: str = ""  # the one that it will boot; empty: it keeps the one that runs
    known_broken: bool = False  # the turn is meant to cure it, so its GPUs needn't work now
    unloads: bool = True  # False: a reboot ends the driver, whoever holds a GPU


@dataclass(frozen=True)
class FirstPull:
    """A driver image, and a node on which to try it before the cluster is changed."""

    node: str
    image: str
    pull_secrets: list[str] = field(default_factory=list)


def one_per_image(pulls: Iterable[FirstPull]) -> list[FirstPull]:
    first: dict[tuple[str, ...], FirstPull] = {}
    for pull in pulls:
        first.setdefault((pull.image, *pull.pull_secrets), pull)
    return list(first.values())


def try_images(api: Api, pulls: Iterable[FirstPull], probe: Probe) -> None:
    """Has each image pulled. Called before any change, so that a wrong tag harms nobody."""
    for pull in pulls:
        probe.say(f"{pull.node}: pulling {pull.image}")
        try:
            pull_images(api, pull.node, [pull.image], replace(probe, pull_secrets=tuple(pull.pull_secrets)))
        except ClusterError as error:
            raise ClusterError(f"{error}\nNothing was changed.") from None


def untried(pulls: Iterable[FirstPull]) -> list[str]:
    """What a plan says in place of `try_images`."""
    return [f"{pull.image}: this plan hasn't tried the image. A confirmed run pulls it first." for pull in pulls]


def try_node(api: Api, trial: Trial, timeouts: Timeouts, probe: Probe) -> None:
    """Raises unless the node gets the operator's images, its driver can be built, and the proof can pass on it."""
    kernel = trial.kernel or read_node(api, trial.node).kernel or trial.labels.get(label.KERNEL, "")
    trial = replace(trial, kernel=kernel, labels=with_kernel(trial.labels, kernel))
    pulled: set[str] = set()
    while True:  # a pull takes minutes, in which the DaemonSets may change
        daemonsets = _wait_for_daemonsets(api, trial, probe.namespace, timeouts.resource_timeout)
        _require_settings(api, daemonsets)
        own = next((daemonset for daemonset in daemonsets if daemonset.component == "driver"), None)
        image = _driver_image(api, trial, own)
        images = {probe.image, *filter(None, [image]), *(name for d in daemonsets for name in d.images)}
        if images <= pulled:
            break
        secrets = [name for source in (*daemonsets, trial.driver) if source for name in source.pull_secrets]
        probe = probe.with_secrets(secrets)
        pull_images(api, trial.node, sorted(images - pulled), probe)
        pulled |= images
    if trial.driver and image and kernel and not (trial.driver.spec.get("usePrecompiled") or NO_HEADERS in probe.waive):
        pod = own.pod_spec if own else foreseen_driver_pod(api, probe.namespace, trial.driver.spec, image, trial.labels)
        # With another command, as under OpenShift's driver toolkit, it gets its headers elsewhere.
        if pod and driver_container(pod).get("command", ["nvidia-driver"])[0] == "nvidia-driver":
            prove_headers(api, trial.node, kernel, pod, probe)
    if trial.driver and trial.unloads:
        require_no_holders(api, trial.node, probe)
    if not (trial.known_broken or FAILS_ALREADY in probe.waive):
        _prove_as_it_is(api, trial.node, probe)


def _wait_for_daemonsets(api: Api, trial: Trial, namespace: str, timeout: float) -> list[DaemonSet]:
    """Those that will have a pod on the node. Their templates count: under OnDelete the pods are still the old ones."""
    complaints: list[str] = []
    for items in states(api, paths.of("daemonsets", namespace), timeout):
        operands = [daemonset for daemonset in map(DaemonSet, items) if daemonset.operand]
        own = driver_daemonset(operands, trial.driver, trial.labels) if trial.driver else None
        made = {daemonset.component for daemonset in operands}
        complaints = [f"It has made no {name} DaemonSet." for name in trial.required if name not in made]
        complaints += _driver_complaints(trial, own)
        if not complaints:
            wanted = (d for d in operands if d.component in (*trial.required, *trial.optional))
            return [*([own] if own else []), *(daemonset for daemonset in wanted if lands_on(daemonset, trial.labels))]
    raise DeadlineError(
        "\n".join(
            [
                f"After {timeout:.0f} s the operator isn't ready to serve {trial.node}.",
                *complaints,
                f"See its log: kubectl logs -n {namespace} -l app=gpu-operator. It may take the system from any GPU "
                f"node, so each must have NFD's labels: kubectl get nodes -l {label.GPU_PRESENT}=true "
                f"-L {label.OS_ID},{label.OS_VERSION}",
            ]
        )
    )


def _require_settings(api: Api, daemonsets: Iterable[DaemonSet]) -> None:
    """The operator makes a DaemonSet without looking for what its values name."""
    missing = [
        f"{daemonset.title} needs {resource}/{name}, which doesn't exist."
        for daemonset in daemonsets
        for resource, name in sorted(daemonset.needs)
        if api.find(paths.of(resource, daemonset.namespace, name)) is None
    ]
    if missing:
        raise ClusterError("\n".join([*missing, "Create it in that namespace, or correct the operator's values."]))


def _driver_complaints(trial: Trial, own: DaemonSet | None) -> Iterator[str]:
    if trial.driver is None:
        return
    spec = trial.driver.spec
    if own is None:
        # A group's, or that for a precompiled driver's kernel, lasts only once a node is there to run it.
        if not (trial.driver.group or spec.get("usePrecompiled")):
            yield "It has made no driver DaemonSet."
        return
    container = driver_container(own.pod_spec)
    if not tag_fits(container["image"], spec, trial.labels):
        system = f"{trial.labels.get(label.OS_ID)} {trial.labels.get(label.OS_VERSION)}"
        yield f"{own.title} has the image {container['image']}, and the node needs {spec.get('version')} for {system}."
    found = environment({"containers": [container]})
    if stale := [name for name, value in environment({"containers": [spec]}).items() if found.get(name, "") != value]:
        yield f"{own.title} lacks the settings' {', '.join(stale)}."


def _driver_image(api: Api, trial: Trial, own: DaemonSet | None) -> str | None:
    if own:
        return driver_container(own.pod_spec)["image"]
    if trial.driver is None:
        return None
    policy = next(api.items(paths.CLUSTER_POLICIES), None)
    return driver_image(trial.driver.spec, trial.labels, operator_version(policy))


def _prove_as_it_is(api: Api, name: str, probe: Probe) -> None:
    """A proof that fails now would fail after the turn too, and be blamed on it."""
    free = free_gpus(api, read_node(api, name))
    plugin = next((pod for pod in read_pods_on(api, name) if pod.component == "plugin" and pod.serving), None)
    if not (free and plugin):
        return
    try:
        # The ClusterPolicy may be ahead of this node's plugin, so its word on CDI doesn't count.
        run_workload(api, name, min(free), replace(probe, cdi=False), plugin)
    except GpuBusy:
        pass  # a workload was quicker
    except PodFailed as error:
        raise ClusterError(
            f"{name} fails the GPU proof as it is, so it wasn't taken out of service.\n{error}\n"
            "Run `diagnose`, and see that nvidia-smi can run in gpu_operator_test_image. If this run is meant to cure "
            f"the node, add {FAILS_ALREADY} to gpu_waive: it must then pass only afterwards."
        ) from None

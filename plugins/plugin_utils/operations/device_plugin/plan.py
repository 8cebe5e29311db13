# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which layers each node lacks, and whether it must be drained for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from ....module_utils._host.runtime.model import HOST
from ...checks import run_kinds as kinds
from ...cluster.counts import due_resources
from ...cluster.eviction import pods_to_evict
from ...cluster.plan import RESUME, SKIP, NodePlan
from ...cluster.survey import Cluster
from ...kube.api import Object
from ...kube.values import lookup
from ...model.finding import Finding
from ...model.hosts import Host
from ...model.lookup import own_gpus
from ...model.node import Node, gpu_resources
from ...model.sharing import MPS, variables_of
from ...runtime.plan import HANDLER
from .release import Wanted

OPERATION = "device_plugin"
INSTALL_DRIVER = "install-driver"
SET_RUNTIME = "set-runtime"
CHANGE_PLUGIN = "change-plugin"
VERIFY = "verify"
DEFAULT, PRESENT = "default", "present"  # the states of container_runtime


@dataclass(frozen=True)
class Layers(NodePlan):
    """`resources` is what the node must offer under the plugin that is asked for."""

    driver: str = ""  # the version to install
    toolkit: bool = False
    first_toolkit: bool = False  # the host had none
    runtime: str = ""  # the state that it needs
    renews: bool = False  # its plugin is replaced while it serves

    @property
    def work(self) -> Object:
        """What its turn keeps, for the run that has to finish it."""
        layers = {"driver": self.driver, "toolkit": self.toolkit, "runtime": self.runtime, "renews": self.renews}
        return {
            **layers,
            "first_toolkit": self.first_toolkit,
            "drains": self.drains,
            "goal": {"resources": self.resources},
        }


@dataclass(frozen=True)
class Decider:
    wanted: Wanted
    renewed: Collection[str]  # the nodes whose plugin will be outdated

    def decide(self, host: Host, node: Node, cluster: Cluster) -> NodePlan:
        turn = cluster.turns.get(node.name)
        resumed = turn if turn and turn.operation == OPERATION else None
        if not (own_gpus(host) or resumed):
            gone = (kinds.NOT_DONE(node.name, "The Node should have GPUs, and its host has none on the PCI bus."),)
            return NodePlan(host, SKIP, "it has no NVIDIA GPU", unmet=gone if node.has_gpu else ())
        renews = node.name in self.renewed and bool(resumed or gpu_resources(node.allocatable))
        renews = renews or bool(resumed and resumed.work.get("renews"))
        before = lookup(resumed.work, "goal.resources") if resumed and resumed.touched else node.baseline
        due = due_resources(host, node, self.wanted.sharing_on(node))
        resources = host.expected_resources or due or (None if renews else before)
        harm = self._harm(node, cluster, resources) if renews else ""
        evictions = tuple(pods_to_evict(cluster.pods_on(node.name)))
        plan = Layers(host, VERIFY, "", resources, evictions, cordons=renews, renews=renews)
        if resumed:
            work = {"driver": "", "toolkit": True, "runtime": DEFAULT, "drains": True, **resumed.work}
            plan = replace(plan, driver=work["driver"], toolkit=work["toolkit"], runtime=work["runtime"])
            plan = replace(plan, first_toolkit=work.get("first_toolkit", False))
            return replace(
                plan, action=RESUME, reason="an earlier run stopped in its turn", drains=bool(work["drains"] or harm)
            )
        plan = replace(
            plan,
            driver="" if host.has_host_driver else host.rehearsal.version,
            toolkit=host.rehearsal.toolkit_needed,
            first_toolkit=host.rehearsal.toolkit_needed and not host.facts.toolkit_version,
            runtime=self._runtime(host, node, cluster),
            unmet=_other_driver(host, node),
        )
        needs = (
            (plan.driver, INSTALL_DRIVER, "it has no driver"),
            (plan.toolkit, SET_RUNTIME, "the toolkit is missing or of another version"),
            (plan.runtime == DEFAULT, SET_RUNTIME, "NVIDIA's runtime isn't the default"),
            (plan.runtime == PRESENT, SET_RUNTIME, "the runtime lacks NVIDIA's handler"),
            (renews, CHANGE_PLUGIN, f"its plugin changes{harm and f', and {harm}'}"),
        )
        found = [(action, reason) for holds, action, reason in needs if holds]
        drains = bool(plan.driver or plan.toolkit or plan.runtime or harm)
        reason = "; ".join(reason for _action, reason in found)
        return replace(plan, action=found[0][0] if found else VERIFY, reason=reason, drains=drains)

    def _runtime(self, host: Host, node: Node, cluster: Cluster) -> str:
        """A node that serves has a way to its GPUs, whichever that is."""
        classes = {pod.runtime_class for pod in cluster.pods_on(node.name) if pod.component == "plugin"}
        state = runtime_state(self.wanted)
        if not state or (gpu_resources(node.allocatable) and classes == {self.wanted.runtime_class}):
            return ""
        handler = handler_of(self.wanted, cluster) if state == PRESENT else host.facts.runtime.default_handler
        return "" if handler in usable_handlers(host) else state

    def _harm(self, node: Node, cluster: Cluster, after: Mapping[str, int] | None) -> str:
        """Why running pods can't stay through the change."""
        earlier = cluster.sharing_on(node)
        methods = earlier.method(node) if earlier else "", self.wanted.sharing_on(node).method(node)
        if MPS in methods:
            return "pods lose their GPUs when the MPS daemon starts or stops"
        if methods[0] and not methods[1]:
            return "new pods would get GPUs for themselves that running pods share"
        used = sum(
            (Counter(gpu_resources(pod.gpus)) for pod in cluster.pods_on(node.name) if not pod.finished), Counter[str]()
        )
        return "its pods have more than it will offer" if after is not None and used - Counter(after) else ""


def runtime_state(wanted: Wanted) -> str:
    """What the plugin needs of the runtime. With the driver's root mounted and CDI names alone, it needs nothing."""
    variables = variables_of(wanted.daemonset)
    strategies = variables.get("DEVICE_LIST_STRATEGY", "envvar").split(",")
    by_cdi = "NVIDIA_DRIVER_ROOT" in variables and all(strategy.startswith("cdi") for strategy in strategies)
    return PRESENT if wanted.runtime_class else "" if by_cdi else DEFAULT


def handler_of(wanted: Wanted, cluster: Cluster) -> str:
    return cluster.runtime_handlers.get(wanted.runtime_class, HANDLER)


def usable_handlers(host: Host) -> list[str]:
    return [handler.name for handler in host.facts.runtime.handlers if handler.binary_exists and handler.owner == HOST]


def working_class(hosts: Iterable[Host], cluster: Cluster) -> str:
    """A RuntimeClass that leads to NVIDIA's runtime on a host which keeps that from its other pods."""
    handlers = {
        name
        for host in hosts
        if host.facts.runtime.default_handler not in usable_handlers(host)
        for name in usable_handlers(host)
    }
    classes = (name for name, handler in cluster.runtime_handlers.items() if handler in handlers)
    return min(classes, key=lambda name: (name != HANDLER, name), default="")


def _other_driver(host: Host, node: Node) -> tuple[Finding, ...]:
    if not host.has_host_driver or host.rehearsal.version in ("", host.driver_version):
        return ()
    summary = f"The host has the driver {host.driver_version}, and gpu_host_driver_version is {host.rehearsal.version}."
    return (
        kinds.NOT_DONE(node.name, summary, fix="`repair` moves it, with a snapshot. Or unset the variable for it."),
    )

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the operator's toolkit can work with the nodes' container runtimes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ....module_utils._host.runtime.model import Runtime
from ....module_utils._host.versions import version_key
from ...cluster.plan import MIGRATE, MigrationPlan, NodePlan
from ...cluster.survey import Cluster
from ...kube.values import env_of
from ...model.finding import RUNTIME, Finding
from ...model.hosts import Host
from ...model.lookup import name_of, some
from ...model.node import Node
from ..catalogue import declare

MIXED = declare(
    "mixed-runtimes",
    "The nodes need different toolkit settings, and the operator has one set for the whole cluster.",
    "Give all GPU nodes the same runtime and distribution, or keep the other kind in gpu_skip_nodes for good.",
    layer=RUNTIME,
)
TEMPLATE = declare(
    "toolkit-edits-template",
    "CONTAINERD_CONFIG names a template of k3s or RKE2. The toolkit overwrites it, and the next start fails.",
    "Set CONTAINERD_CONFIG in toolkit.env to the same path without .tmpl.",
    layer=RUNTIME,
)
DROP_IN = declare(
    "containerd-config-version",
    "From containerd 2.3 on the toolkit writes a version 4 drop-in, which containerd rejects under an older main file.",
    "Write the output of containerd config migrate to a new file, put that in place of the main file, and restart "
    "containerd.",
    layer=RUNTIME,
    waivable=True,
)
MANAGED = declare(
    "runtime-config-managed",
    "Another tool writes the runtime's config, and its next run will put the old one back. No pod would start then.",
    "Make that tool leave the config alone, or give it the same change. Then waive this.",
    layer=RUNTIME,
    waivable=True,
)


def check(work: Sequence[NodePlan], plan: MigrationPlan, cluster: Cluster) -> Iterator[Finding]:
    values = plan.effective_values
    env = env_of(values, "toolkit.env")
    yield from _check_alike([step.host for step in work])
    yield from _check_like_served([step.host for step in work], cluster)
    if env.get("CONTAINERD_CONFIG", "").endswith(".tmpl"):
        yield TEMPLATE(None, "", [f"CONTAINERD_CONFIG={env['CONTAINERD_CONFIG']}"])
    for step in work:
        runtime, node = step.host.facts.runtime, cluster.nodes[name_of(step.host)]
        if step.action == MIGRATE:  # a node that is half way must be finished
            yield from check_managed(step.host)
        if step.drains and node.runtime.startswith("containerd://"):
            yield from _check_containerd(node, runtime, plan)


def check_managed(host: Host) -> Iterator[Finding]:
    """For a host whose runtime is about to be changed."""
    if tool := host.facts.runtime.managed_by:
        summary = f"{tool} writes the runtime's config, and its next run would put the old one back."
        yield MANAGED(name_of(host), summary, host.facts.runtime.config_files)


def _check_alike(hosts: Sequence[Host]) -> Iterator[Finding]:
    kinds = defaultdict(list)
    for host in hosts:
        if host.facts.runtime.name:
            settings = (f"{name}={value}" for name, value in sorted(host.facts.runtime.toolkit_env.items()))
            kinds[" ".join([host.facts.runtime.name, *settings])].append(name_of(host))
    if len(kinds) > 1:
        yield MIXED(None, "", (f"{kind}: {some(names)}" for kind, names in sorted(kinds.items())))


def _check_like_served(hosts: Sequence[Host], cluster: Cluster) -> Iterator[Finding]:
    """The toolkit's settings were made for the nodes of an earlier run."""
    served = next((node for name, node in cluster.nodes.items() if cluster.operands_on(name, "toolkit")), None)
    if served is None:
        return
    socket = env_of(cluster.policy or {}, "spec.toolkit.env").get("CONTAINERD_SOCKET")
    for host in hosts:
        node = cluster.nodes[name_of(host)]
        needed = host.facts.runtime.toolkit_env.get("CONTAINERD_SOCKET", socket)
        if not cluster.operands_on(node.name, "toolkit") and (_family(node) != _family(served) or needed != socket):
            evidence = [f"{n.name}: {n.runtime}" for n in (served, node)]
            yield MIXED(node.name, "", [*evidence, "" if needed == socket else f"It needs CONTAINERD_SOCKET={needed}"])


def _family(node: Node) -> tuple[str, bool]:
    return node.runtime.partition(":")[0], "-k3s" in node.runtime


def _check_containerd(node: Node, runtime: Runtime, plan: MigrationPlan) -> Iterator[Finding]:
    values, version = plan.effective_values, version_key(node.runtime)
    chart = version_key(plan.chart_version)[:2]
    from_file = env_of(values, "toolkit.env").get("RUNTIME_CONFIG_SOURCE", "").startswith("file")
    drop_in = chart != (25, 3) and runtime.distribution == "generic" and not from_file
    if drop_in and version >= (2, 3) and runtime.config_version in (2, 3):
        yield DROP_IN(node.name, "", [node.runtime, f"{runtime.config_path} has version {runtime.config_version}"])

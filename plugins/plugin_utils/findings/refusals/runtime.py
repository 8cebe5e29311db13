# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the operator's toolkit can work with the nodes' container runtimes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ....module_utils._cluster.api import Object
from ....module_utils._cluster.node import Node
from ....module_utils._cluster.survey import Cluster
from ....module_utils._cluster.values import env_of
from ....module_utils._host.versions import version_key
from ...hosts import Host
from ...migration.model import MigrationPlan, NodePlan
from ..catalogue import declare
from ..finding import RUNTIME, WARNING, Finding
from ..lookup import dig, name_of, some

MIXED = declare(
    "mixed-runtimes",
    "The nodes need different toolkit settings, and the operator has one set for the whole cluster.",
    "Give all GPU nodes the same runtime and distribution, or migrate only one kind of them.",
    layer=RUNTIME,
)
TEMPLATE = declare(
    "toolkit-edits-template",
    "CONTAINERD_CONFIG names a template of k3s or RKE2. The toolkit overwrites it, and the next start fails.",
    "Take CONTAINERD_CONFIG out of toolkit.env.",
    layer=RUNTIME,
)
DROP_IN = declare(
    "containerd-config-version",
    "From containerd 2.3 on the toolkit writes a version 4 drop-in, which containerd rejects under an older main file.",
    "Convert the main file first, with containerd config migrate.",
    layer=RUNTIME,
    waivable=True,
)
MANAGED = declare(
    "runtime-config-managed",
    "Another tool writes the runtime's config, and its next run will put the old one back.",
    "Take NVIDIA's runtime out of that tool's settings too, and let it keep the operator's entries.",
    WARNING,
    RUNTIME,
)


def check(work: Sequence[NodePlan], plan: MigrationPlan, cluster: Cluster) -> Iterator[Finding]:
    values = plan.effective_values
    env = env_of(values, "toolkit.env")
    yield from _check_alike([step.host for step in work])
    if env.get("CONTAINERD_CONFIG", "").endswith(".tmpl"):
        yield TEMPLATE(None, "", [f"CONTAINERD_CONFIG={env['CONTAINERD_CONFIG']}"])
    for step in work:
        runtime, node = dig(step.host.facts, "runtime", {}), cluster.nodes[name_of(step.host)]
        if runtime.get("managed_by"):
            summary = (
                f"{runtime['managed_by']} writes the runtime's config, and its next run will put the old one back."
            )
            yield MANAGED(node.name, summary, runtime.get("config_files") or ())
        if step.needs_cleaning and node.runtime.startswith("containerd://"):
            yield from _check_containerd(node, runtime, plan)


def _check_alike(hosts: Sequence[Host]) -> Iterator[Finding]:
    kinds = defaultdict(list)
    for host in hosts:
        if dig(host.facts, "runtime.name"):
            settings = (f"{name}={value}" for name, value in sorted(dig(host.facts, "runtime.toolkit_env", {}).items()))
            kinds[" ".join([host.facts["runtime"]["name"], *settings])].append(name_of(host))
    if len(kinds) > 1:
        yield MIXED(None, "", (f"{kind}: {some(names)}" for kind, names in sorted(kinds.items())))


def _check_containerd(node: Node, runtime: Object, plan: MigrationPlan) -> Iterator[Finding]:
    values, version = plan.effective_values, version_key(node.runtime)
    chart = version_key(plan.chart_version)[:2]
    from_file = env_of(values, "toolkit.env").get("RUNTIME_CONFIG_SOURCE", "").startswith("file")
    drop_in = chart != (25, 3) and runtime.get("distribution") == "generic" and not from_file
    if drop_in and version >= (2, 3) and runtime.get("config_version") in (2, 3):
        yield DROP_IN(
            node.name, "", [node.runtime, f"{runtime['config_path']} has version {runtime['config_version']}"]
        )

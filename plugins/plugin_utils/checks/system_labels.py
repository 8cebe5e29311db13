# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the operator can tell the GPU nodes' operating system, which it reads from any one of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ..kube.api import Object
from ..model.finding import OPERATOR, Finding
from ..model.lookup import dig, taint_text
from ..model.node import Node
from ..model.selectors import blocking_taints
from ..operator.images import with_kernel
from ..state import labels as label
from .catalogue import declare

_SYSTEM = (label.OS_ID, label.OS_VERSION)

NO_SYSTEM = declare(
    "system-labels-missing",
    "The operator may take the operating system from this GPU node, which NFD won't label. No node would get a driver.",
    "Let NFD's worker run there, delete the Node if it is gone for good, or set NFD's labels for system and kernel.",
    layer=OPERATOR,
    waivable=True,
)


def check_system_labels(
    nodes: Iterable[Node], values: Object, usual: Mapping[str, str] | None = None
) -> Iterator[Finding]:
    """`nodes` are as the operator will find them. `usual` are a healthy host's labels, should no Node have any."""
    counted = [node for node in nodes if any(node.labels.get(name) == "true" for name in label.PCI_LABELS)]
    model = next((node.labels for node in counted if _has_system(node)), usual or {})
    for node in counted:
        if not _has_system(node) and (causes := _why_unlabelled(node, values)):
            labels = with_kernel(model, node.kernel)
            given = " ".join(f"{name}={labels.get(name, 'VALUE')}" for name in (*_SYSTEM, label.KERNEL))
            yield NO_SYSTEM(
                node.name,
                "",
                causes,
                fix=f"{NO_SYSTEM.fix} For that: `kubectl label --overwrite node NODE_NAME {given}`.",
            )


def _has_system(node: Node) -> bool:
    return all(name in node.labels for name in _SYSTEM)


def _why_unlabelled(node: Node, values: Object) -> list[str]:
    if not node.ready:
        return ["The Node is not Ready"]
    if not dig(values, "nfd.enabled"):
        return [f"It has no label {label.OS_ID}, and this run installs no NFD"]
    taints = blocking_taints(node.taints, dig(values, "node-feature-discovery.worker.tolerations"))
    return [f"{taint_text(taint)} is not tolerated by NFD" for taint in taints]

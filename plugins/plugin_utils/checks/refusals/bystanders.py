# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the beginning of a migration would do to nodes that serve under an operator, before any turn of theirs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...cluster.enrolment import Enrolment
from ...cluster.survey import Cluster
from ...kube.api import Object
from ...model.finding import OPERATOR, Finding
from ...model.lookup import dig, some
from ...state import labels as label
from ..catalogue import declare

TOOLKIT = declare(
    "plugin-on-operator-toolkit",
    "The standalone plugin runs on the operator's toolkit. The fence would stop that on every waiting node at once.",
    "Move to the operator's plugin first, with Helm: uninstall the standalone one, and set devicePlugin.enabled=true "
    "in the operator's release.",
    layer=OPERATOR,
)
MIG_MANAGER = declare(
    "mig-manager-would-reset",
    "The run turns the MIG manager on, which would switch MIG off on serving nodes that name no profile.",
    f"Label those nodes {label.DEPLOY_MIG_MANAGER}=false.",
    layer=OPERATOR,
)


def check(enrolments: Sequence[Enrolment], values: Object, cluster: Cluster) -> Iterator[Finding]:
    patches = {enrolment.node: enrolment.labels for enrolment in enrolments}
    after = {name: {**node.labels, **patches.get(name, {})} for name, node in cluster.gpu_nodes.items()}
    fenced = {name for name, labels in after.items() if labels.get(label.FENCE) == "false"}
    stopped = [name for name in fenced if not cluster.nodes[name].fenced and cluster.operands_on(name, "toolkit")]
    if stopped:
        yield TOOLKIT(None, "", [f"On {some(sorted(stopped))}"])
    if dig(cluster.policy, "spec.migManager.enabled", True) or not dig(values, "migManager.enabled"):
        return
    exposed = [
        name
        for name, labels in after.items()
        if cluster.nodes[name].sliced and name not in fenced and labels.get(label.DEPLOY_MIG_MANAGER) != "false"
        if labels.get(label.MIG_CONFIG) in (None, "all-disabled")
    ]
    if exposed:
        yield MIG_MANAGER(None, "", [f"MIG is in use on {some(sorted(exposed))}"])

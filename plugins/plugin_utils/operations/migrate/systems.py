# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The nodes' operating systems as the operator will see them, at a time when NFD may not run yet."""

from __future__ import annotations

from dataclasses import replace

from ...checks.system_labels import check_system_labels
from ...cluster.plan import MIGRATE, MigrationPlan
from ...cluster.survey import Cluster
from ...model.finding import Finding
from ...model.hosts import Host
from ...operator.change import Change
from ...operator.drivers import first_pull, source_of
from ...operator.images import with_kernel
from ...operator.release import ReleasePlan
from ...operator.trial import FirstPull, one_per_image
from ...state import labels as label


def first_pulls(plan: MigrationPlan, release: ReleasePlan, cluster: Cluster) -> list[FirstPull]:
    """Each driver image that the run needs, with one serving node to try it on. `cluster` has the groups in place."""
    sources = Change(release.namespace, release).sources(cluster)
    pulls = []
    for step in plan.work:
        node = cluster.nodes.get(step.host.node or "")
        if node and step.action == MIGRATE and (source := source_of(sources, node)) is not None:
            labels = with_kernel({**_system_labels(step.host), **node.labels}, (step.host.facts.kernel.next or ""))
            pulls.append(first_pull(sources[source], replace(node, labels=labels), release.chart.version))
    return one_per_image(filter(None, pulls))


def check_systems(plan: MigrationPlan, cluster: Cluster) -> list[Finding]:
    """The fence gives a node NFD's PCI label, and so makes the operator count it, dead or alive."""
    if not (plan.work and plan.effective_values):
        return []
    fenced = {enrolment.node for enrolment in plan.enrolments if enrolment.labels.get(label.PCI) == "true"}
    nodes = (
        replace(node, labels={**node.labels, label.PCI: "true"}) if name in fenced else node
        for name, node in cluster.nodes.items()
    )
    return list(check_system_labels(nodes, plan.effective_values, _system_labels(plan.work[0].host)))


def _system_labels(host: Host) -> dict[str, str]:
    found = {label.OS_ID: host.facts.os.id, label.OS_VERSION: host.facts.os.version_id}
    return {name: value for name, value in found.items() if value}

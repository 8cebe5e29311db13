# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a migration and its rollback need in Git, where GitOps controllers own the operator or the plugin."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...cluster.owners import reconciler_of
from ...cluster.survey import Cluster
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.values import merge
from ...model.owner import Owner, title_of
from ...operator.driver_groups import group_commits
from ...operator.gitops.edits import Commit, Edit, driver_target, policy_target, remove_object, write_object
from ...operator.gitops.fields import Field, Target
from ...operator.gitops.plugin import OwnedPlugin, owned_plugins
from ...operator.release import ReleasePlan
from ...operator.standalone import plugins_to_save
from ...state.labels import OURS, OURS_IN_GIT, our_labels
from ...state.record import ClusterRecord

# An owner that removes the operator would run NFD's hook, which prunes labels by which the plugin may find its nodes.
WITHOUT_PRUNING = {"node-feature-discovery": {"postDeleteCleanup": False}}


def first_owner(cluster: Cluster) -> Owner | None:
    """A new operator goes through Git if the plugin that it replaces does."""
    owners = (cluster.reconciler(d.full_title) for d in cluster.standalone)
    return next((Owner(owner.tool) for owner in owners if owner), None)


def plugins_in_git(cluster: Cluster) -> list[OwnedPlugin]:
    saved = cluster.record.plugins if cluster.record else []
    return owned_plugins([*saved, *plugins_to_save(cluster, saved)], cluster)


def config_map(namespace: str, name: str, data: Mapping[str, str], labels: Mapping[str, str] = OURS) -> Object:
    return merge(Target("v1", "ConfigMap", name, namespace).body, {"metadata": {"labels": labels}, "data": data})


def config_edits(api: Api, release: ReleasePlan, config_maps: Mapping[str, Mapping[str, str]]) -> dict[str, Edit]:
    """By name, for those that have an owner. A new one goes where the release is."""
    edits = {}
    for name, data in config_maps.items():
        found = api.find(paths.of("configmaps", release.namespace, name))
        if owner := reconciler_of(api, found) if found else release.owner:
            body = config_map(release.namespace, name, data, our_labels(found) or OURS_IN_GIT)
            edits[name] = write_object(str(owner), body, found)
    return edits


def to_begin(cluster: Cluster, release: ReleasePlan, configs: Mapping[str, Edit]) -> list[Commit]:
    confinements = (edit for plugin in plugins_in_git(cluster) if plugin.live for edit in plugin.confinement())
    return group_commits(release.groups, [*release.edits, *configs.values(), *confinements])


def plugin_removals(cluster: Cluster) -> list[Edit]:
    return [edit for plugin in plugins_in_git(cluster) if plugin.live for edit in plugin.removal()]


def operator_removal(owner: Owner, record: ClusterRecord) -> Edit:
    """The operator has made the RuntimeClass its own, and so takes it along."""
    controller = Target("apps/v1", "Deployment", "gpu-operator", record.operator_namespace)
    fields = [Field(policy_target(), gone=True), Field(controller, gone=True)]
    if record.runtime_class is None:
        return Edit(str(owner), "remove the operator", fields)
    kept = {**record.runtime_class, "metadata": {"name": "nvidia"}}
    name = "gitops-runtimeclass-nvidia.yaml"
    return Edit(str(owner), f"remove the operator, and add {name}, which would go with it", fields, {name: kept})


def removals(api: Api, cluster: Cluster, drivers: Sequence[Object], configs: Sequence[Object]) -> Iterator[Edit]:
    """For those that have an owner."""
    for name in (driver["metadata"]["name"] for driver in drivers):
        if owner := cluster.reconciler(title_of("NVIDIADriver", name)):
            yield remove_object(str(owner), driver_target(name))
    for config in ({"apiVersion": "v1", "kind": "ConfigMap", **raw} for raw in configs):
        if owner := reconciler_of(api, config):
            yield remove_object(str(owner), Target.of(config))

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The operator's Helm release: what would change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cluster.owners import Owners
from ..cluster.survey import Cluster
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.chart import Chart, fetch_chart, same_version
from ..kube.crd_schema import spec_schema
from ..kube.errors import ClusterError
from ..kube.helm import Helm
from ..kube.releases import Release, read_release
from ..kube.values import UnknownValue, leaves, lookup, merge, tree, unknown_values, values_diff
from ..model.owner import POLICY, Owner, title_of
from .chosen_values import Chosen, choose_values
from .driver_groups import GroupPlan, Schemas, group_values, plan_groups, rehearse_groups
from .driver_settings import Group
from .gitops.edits import Edit
from .gitops.fields import unmet
from .gitops.overlay import Overlay
from .mig_profiles import lasting_values
from .pod_security import enforced_level, namespace_edits
from .settings import DEFAULT_CHART_VERSION, OperatorSettings, operator_values, with_safe_manager
from .stray_patch import patched_version

_DRIVER_POD = ("driver.", "daemonsets.", "gds.", "gdrcopy.", "hostPaths.")
_NOT_THE_POD = (".updateStrategy", ".rollingUpdate.maxUnavailable")


@dataclass(frozen=True)
class ReleasePlan:
    namespace: str
    name: str
    chart: Chart
    values: Object = field(repr=False)
    installed: Release | None = None
    running: Object = field(default_factory=dict, repr=False)  # the installed values, with the live driver version
    unknown: tuple[UnknownValue, ...] = ()
    chosen: tuple[Chosen, ...] = ()
    pod_security: str = ""  # the level that its namespace enforces now
    drifted: bool = False  # the live objects aren't what the values say
    groups: GroupPlan = field(default_factory=GroupPlan)
    live: Object = field(default_factory=dict, repr=False)  # the ClusterPolicy's spec, where that runs the drivers
    owner: Owner | None = None  # the GitOps controller that deploys it in our place
    ours: Object = field(default_factory=dict, repr=False)  # the running values that came through Git from us
    edits: tuple[Edit, ...] = ()  # what it needs in Git

    @property
    def changes_chart(self) -> bool:
        return self.installed is None or not same_version(self.installed.chart_version, self.chart.version)

    @property
    def changed(self) -> bool:
        if self.installed is None or self.changes_chart or self.drifted:
            return True
        return self.installed.status != "deployed" or self._over_defaults(self.installed.values) != self.effective

    @property
    def effective(self) -> Object:
        return self._over_defaults(self.values)

    @property
    def by_groups(self) -> bool:
        """Whether every driver comes from an NVIDIADriver that isn't the chart's."""
        mode = lookup(self.effective, "driver.nvidiaDriverCRD", {})
        return bool(mode.get("enabled")) and not mode.get("deployDefaultCR")

    def changed_values(self) -> list[str]:
        before = dict(leaves(self._over_defaults(self.running)))
        after = dict(leaves(self.effective))
        changed = (".".join(path) for path in sorted({*before, *after}) if before.get(path) != after.get(path))
        return list(changed) if self.installed else []

    def changed_driver_values(self) -> list[str]:
        """The changes that make the operator restart the drivers that it runs."""
        reaching = ("hostPaths.", "driver.enabled", "driver.nvidiaDriverCRD.") if self.by_groups else _DRIVER_POD
        changed = (name for name in self.changed_values() if name.startswith(reaching) and not self._in_force(name))
        return [name for name in changed if not name.endswith(_NOT_THE_POD) and ".upgradePolicy." not in name]

    def _in_force(self, name: str) -> bool:
        """Whether someone has patched this value in already, so that only the release lacks it."""
        return lookup(self.live, name) is not None and lookup(self.live, name) == lookup(self.effective, name)

    def _over_defaults(self, values: Object) -> Object:
        return merge(self.chart.defaults, values)

    @property
    def diff(self) -> Object:
        before = self.installed.values if self.installed else {}
        diff = values_diff(
            before, self.values if self.changed else before, f"Helm release {self.namespace}/{self.name}"
        )
        earlier = f"# chart {self.installed.chart_version}\n{diff['before']}" if self.installed else ""
        return {**diff, "before": earlier, "after": f"# chart {self.chart.version}\n{diff['after']}"}

    @property
    def diffs(self) -> list[Object]:
        return [*([self.diff] if self.changed else []), *self.groups.diffs]


def operator_owner(api: Api, cluster: Cluster, namespace: str, name: str) -> Owner | None:
    """The GitOps controller that deploys the operator or, before there is one, has been told to."""
    owner = cluster.owners.get(POLICY) if cluster.policy else Owners(api).of_release(namespace, name)
    return owner if owner and owner.reconciles else None


def _installed(api: Api, cluster: Cluster, settings: OperatorSettings, owner: Owner | None) -> Release | None:
    """The release that owns the ClusterPolicy, under whatever name."""
    if cluster.policy is None:
        return None if owner else read_release(api, settings.namespace, settings.release_name)
    if cluster.operator_release is None:
        raise ClusterError(
            f"ClusterPolicy {cluster.policy['metadata']['name']} comes from {cluster.owners.get(POLICY, 'elsewhere')}, "
            "and not from a release of NVIDIA's chart that we can read. Change it where it is managed."
        )
    return cluster.operator_release


def plan_release(
    api: Api,
    helm: Helm,
    cluster: Cluster,
    settings: OperatorSettings,
    cache: Path,
    inherited: Object | None = None,
    first_owner: Owner | None = None,
) -> ReleasePlan:
    """`first_owner` is to deploy the operator, if there is none yet."""
    found = release_as_it_runs(api, helm, cluster, settings, cache)
    if not (found.installed or found.owner):
        found = replace(found, owner=first_owner)
    values = operator_values(settings, found.chart.defaults, inherited or {}, found.running)
    values = merge(values, lasting_values(cluster.nodes.values(), found.running))
    unknown = tuple(unknown_values(settings.values, found.chart.defaults, found.chart.templates))
    chosen = tuple(choose_values(values, found.chart, settings, cluster))
    values = merge(values, *(choice.values for choice in chosen))
    level = enforced_level(api.find(f"{paths.NAMESPACES}/{found.namespace}"))
    found = replace(found, unknown=unknown, chosen=chosen, pod_security=level)
    return amended(api, helm, cluster, found, values, settings.groups)


def release_as_it_runs(api: Api, helm: Helm, cluster: Cluster, settings: OperatorSettings, cache: Path) -> ReleasePlan:
    """With the chart that the settings name, and none of their values."""
    owner = operator_owner(api, cluster, settings.namespace, settings.release_name)
    installed = _installed(api, cluster, settings, owner)
    version = settings.chart_version or (installed.chart_version if installed else "")
    chart = fetch_chart(helm, settings.chart, "gpu-operator", version or DEFAULT_CHART_VERSION, cache)
    if version and not same_version(chart.version, version):
        whose = "gpu_operator_chart_version" if settings.chart_version else "the installed release"
        raise ClusterError(
            f"The chart at {settings.chart} is {chart.version}, and {whose} is {version}. "
            "Make gpu_operator_chart and gpu_operator_chart_version name the same version."
        )
    if installed is None:
        return ReleasePlan(settings.namespace, settings.release_name, chart, {}, owner=owner)
    namespace, name = installed.namespace, installed.name
    if owner:
        running, ours = Overlay(api, helm, namespace, name, chart, installed).stated()
        installed = replace(installed, values=running)
        return ReleasePlan(namespace, name, chart, running, installed, running, owner=owner, ours=ours)
    # A version that someone patched into the ClusterPolicy is the one that runs: going back would restart drivers.
    running = merge(installed.values, tree({"driver.version": patched_version(cluster.policy, cluster.drivers)}))
    return ReleasePlan(namespace, name, chart, running, installed, running)


def amended(
    api: Api, helm: Helm, cluster: Cluster, plan: ReleasePlan, values: Object, groups: Sequence[Group] = ()
) -> ReleasePlan:
    """The plan with other values, and with what the groups need."""
    schemas = _schemas(api, plan) if groups else Schemas()
    values = merge(values, group_values(groups, schemas))
    if values != plan.running or plan.changes_chart:  # by itself, it would restart drivers for nothing
        values = with_safe_manager(values, plan.chart.defaults)
    live = patched_version(cluster.policy, cluster.drivers)
    owners = _group_owners(cluster, plan.owner, groups)
    plan = replace(
        plan,
        live={} if lookup(cluster.policy, "spec.driver.useNvidiaDriverCRD") else lookup(cluster.policy, "spec", {}),
        drifted=cluster.policy is None or live not in (None, lookup(values, "driver.version")),
        groups=plan_groups(groups, schemas, values, plan.chart.defaults, cluster.drivers, owners),
    )
    return with_values(api, helm, cluster, plan, values)


def with_values(api: Api, helm: Helm, cluster: Cluster, plan: ReleasePlan, values: Object) -> ReleasePlan:
    """The plan with just these values, and with what they need in Git."""
    admitted = any(pod.operand for pod in cluster.pods)  # so the namespace's level will do
    plan = replace(plan, values=values, edits=() if admitted else namespace_edits(api, plan.namespace))
    if plan.owner is None:
        return plan
    overlay = Overlay(api, helm, plan.namespace, plan.name, plan.chart, cluster.operator_release)
    edit = overlay.edit(str(plan.owner), plan.running, values, plan.ours)
    plan = replace(plan, edits=(edit, *plan.edits), drifted=bool(unmet(api, edit.fields)))
    if plan.installed and not plan.drifted:  # so it has even those values that no ClusterPolicy shows
        return replace(plan, running=values, installed=replace(plan.installed, values=values))
    return plan


def _group_owners(cluster: Cluster, release_owner: Owner | None, groups: Sequence[Group]) -> dict[str, str]:
    """A new group goes where the release is."""
    names = (driver["metadata"]["name"] for driver in cluster.drivers)
    existing = {name: cluster.reconciler(title_of("NVIDIADriver", name)) for name in names}
    owners = {**{group.name: release_owner for group in groups}, **existing}
    return {name: str(owner) for name, owner in owners.items() if owner}


def _schemas(api: Api, plan: ReleasePlan) -> Schemas:
    """The cluster's CRDs, unless the chart is about to replace them."""
    coming = {crd["metadata"]["name"]: crd for crd in plan.chart.parsed_crds()} if plan.changes_chart else {}

    def schema(name: str) -> Object:
        crd = coming.get(name) or api.find(f"{paths.CRDS}/{name}")
        if crd is None:
            raise ClusterError(f"Neither the cluster nor the chart has the CRD {name}, which driver groups need.")
        return spec_schema(crd)

    return Schemas(schema("nvidiadrivers.nvidia.com"), schema("clusterpolicies.nvidia.com"))


def rehearse_release(api: Api, helm: Helm, plan: ReleasePlan) -> None:
    """Has Helm render the chart, so that values it rejects stop us before anything has changed."""
    if plan.changed and not plan.owner:  # an owner's was rendered for its edits
        helm.render(plan.namespace, plan.name, plan.chart.path, plan.values)
    if not plan.changes_chart:
        rehearse_groups(api, plan.groups)

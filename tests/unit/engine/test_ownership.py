import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.ownership import check_owners
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.owners import KINDS, Owners
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ApiError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.owner import POLICY

HELM = {"annotations": {"meta.helm.sh/release-name": "gpu", "meta.helm.sh/release-namespace": "gpu-operator"}}
FLUX = {"labels": {"helm.toolkit.fluxcd.io/name": "gpu", "helm.toolkit.fluxcd.io/namespace": "infra"}}
KUSTOMIZED = {"labels": {"kustomize.toolkit.fluxcd.io/name": "gpu", "kustomize.toolkit.fluxcd.io/namespace": "infra"}}
ARGO = {"annotations": {"argocd.argoproj.io/tracking-id": "infra_gpu:nvidia.com/ClusterPolicy:x/cluster-policy"}}
OLD_ARGO = {"labels": {"app.kubernetes.io/instance": "gpu"}, "managedFields": [{"manager": "argocd-controller"}]}
FLEET = {"labels": {"objectset.rio.cattle.io/hash": "1"}}
SYNCS = {"syncPolicy": {"automated": {}}}
GENERATED = {"ownerReferences": [{"kind": "ApplicationSet"}]}
SKIPPED = {"annotations": {"argocd.argoproj.io/skip-reconcile": "True"}}
UNMANAGED = {"annotations": {"helmcharts.helm.cattle.io/unmanaged": ""}}
TARGET = {"targetNamespace": "gpu-operator"}
OLM = {"deployments": [{"spec": {"template": {"metadata": {"labels": {"app": "gpu-operator"}}}}}]}
OBJECT = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy"}
LISTED = {"group": "nvidia.com", "version": "v1", "kind": "ClusterPolicy", "name": "cluster-policy", "status": "Synced"}
HERE = {"server": "https://kubernetes.default.svc"}
RUNS, PAUSED, UNKNOWN = ("gitops-not-paused", "error"), ("gitops-managed", "warning"), ("gitops-managed", "error")
NO_RELEASE = ("policy-not-helms", "error")


class Served:
    """A kind whose objects are None is forbidden, like one that isn't served. Only a group's older version has it."""

    def __init__(self, objects):
        self._objects = objects

    def find(self, path):
        _, _, group, *version = path.split("/")
        if not version:
            return {"versions": [{"groupVersion": f"{group}/{name}"} for name in ("v2", "v1")]}
        plurals = [plural for its, plural in KINDS if its == group and plural in self._objects and version == ["v1"]]
        return {"resources": [{"name": name} for name in ("others", *plurals)]}

    def items(self, path, fieldSelector="", **_query):
        found = self._objects.get(path.rpartition("/")[2])
        if found is None or "/v2/" in path:
            raise ApiError(403, "forbidden")
        return [
            each for each in found if not fieldSelector or fieldSelector == f"metadata.name={each['metadata']['name']}"
        ]


def owner(kind, spec, **metadata):
    return {kind: [{"metadata": {"name": "gpu", "namespace": "infra", **metadata}, "spec": spec}]}


def listing(destination, spec=SYNCS, **resource):
    (application,) = owner("applications", {**spec, "destination": destination})["applications"]
    return {"applications": [{**application, "status": {"resources": [{**LISTED, **resource}]}}]}


@pytest.mark.parametrize(
    ("marks", "objects", "tool", "verdict"),
    [
        (FLUX, owner("helmreleases", {}), "Flux", RUNS),
        (FLUX, owner("helmreleases", {"suspend": True}), "Flux", PAUSED),
        (FLUX, owner("helmreleases", {"suspend": True}, namespace="other"), "Flux", UNKNOWN),
        (FLUX, {"helmreleases": None}, "Flux", UNKNOWN),
        (KUSTOMIZED, owner("kustomizations", {}), "Flux", RUNS),
        (HELM, owner("helmreleases", {**TARGET, "releaseName": "gpu"}, name="other"), "Flux", RUNS),
        (HELM, owner("helmreleases", {}, namespace="gpu-operator"), "Flux", RUNS),
        (HELM, owner("helmreleases", TARGET), "Helm", None),  # its release is gpu-operator-gpu
        (HELM, owner("helmreleases", {"kubeConfig": {"secretRef": {}}}, namespace="gpu-operator"), "Helm", None),
        (ARGO, owner("applications", SYNCS), "Argo CD", RUNS),
        (ARGO, owner("applications", {}), "Argo CD", PAUSED),
        (ARGO, owner("applications", {"syncPolicy": {"automated": {"enabled": False}}}), "Argo CD", PAUSED),
        (ARGO, owner("applications", {}, **GENERATED), "Argo CD", RUNS),
        (ARGO, owner("applications", SYNCS, **GENERATED, **SKIPPED), "Argo CD", PAUSED),
        (ARGO, {}, "Argo CD", UNKNOWN),
        (OLD_ARGO, owner("applications", SYNCS), "Argo CD", RUNS),
        (HELM, listing(HERE), "Argo CD", RUNS),
        ({}, listing({"name": "in-cluster"}, {}), "Argo CD", PAUSED),
        (HELM, listing({"server": f"{HERE['server']}/"}), "Argo CD", RUNS),
        (HELM, listing({"server": "https://other.example"}), "Helm", None),
        (HELM, listing(HERE, group="kyverno.io"), "Helm", None),
        (HELM, listing(HERE, name="other"), "Helm", None),
        (HELM, owner("applications", {**SYNCS, "destination": HERE}), "Helm", None),
        (HELM, {"applications": None}, "Helm", UNKNOWN),
        (HELM, owner("helmcharts", TARGET), "k3s", RUNS),
        (HELM, owner("helmcharts", TARGET, **UNMANAGED), "k3s", PAUSED),
        (HELM, owner("helmcharts", {}), "Helm", None),
        (HELM, {"helmcharts": None}, "Helm", UNKNOWN),
        ({**HELM, "labels": OLD_ARGO["labels"]}, {}, "Helm", None),
        (FLEET, {}, "Fleet", UNKNOWN),
        ({}, OLM, "OLM", NO_RELEASE),
        ({}, {"deployments": None}, "plain manifests", NO_RELEASE),
    ],
)
def test_the_owner_is_named_and_must_really_be_paused_for_a_write_of_ours(marks, objects, tool, verdict):
    found = Owners(Served(objects)).of_policy({**OBJECT, "metadata": {"name": "cluster-policy", **marks}})

    def judged(through_git):
        return [(finding.id, finding.severity) for finding in check_owners([POLICY], {POLICY: found}, through_git)]

    assert found.tool.startswith(tool)
    assert judged(through_git=False) == ([verdict] if verdict else [])
    assert judged(through_git=True) == ([] if found.reconciles else judged(through_git=False))


@pytest.mark.parametrize(
    ("marks", "kind"),
    [
        (ARGO, "applications"),
        (FLUX, "helmreleases"),
        (HELM, "helmcharts"),
        (HELM, "applications"),
        ({"labels": OLD_ARGO["labels"]}, "applications"),
    ],
)
def test_an_account_that_cannot_look_says_so(marks, kind):
    assert (
        f"may not list {kind}."
        in Owners(Served({kind: None})).of({**OBJECT, "metadata": {"name": "any", **marks}}).state
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_paused_application_hides_no_active_one_that_lists_the_same_object(order):
    (active,), (paused,) = (listing(HERE, spec)["applications"] for spec in (SYNCS, {}))
    paused["metadata"]["name"] = "old"
    reader = Owners(Served({"applications": [active, paused][::order]}))
    found = reader.of({**OBJECT, "metadata": {"name": LISTED["name"]}})
    assert (found.source, found.state) == ("Application gpu", "active")


@pytest.mark.parametrize(("controller", "mark"), [("infra", "gpu"), ("argocd", "infra_gpu")])
def test_an_application_has_one_name_before_and_after_it_marks_an_object(controller, mark):
    objects = listing(HERE)
    objects["applications"][0]["status"]["controllerNamespace"] = controller
    before, after = (
        Owners(Served(objects)).of({**OBJECT, "metadata": {"name": LISTED["name"], "annotations": marks}})
        for marks in ({}, {"argocd.argoproj.io/tracking-id": f"{mark}:nvidia.com/ClusterPolicy:x/cluster-policy"})
    )
    assert before == after

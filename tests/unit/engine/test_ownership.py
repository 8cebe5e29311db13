import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.ownership import POLICY, check_owners

HELM = {"meta.helm.sh/release-name": "gpu", "meta.helm.sh/release-namespace": "gpu-operator"}
FLUX = {"labels": {"helm.toolkit.fluxcd.io/name": "gpu", "helm.toolkit.fluxcd.io/namespace": "infra"}}
ARGO = {"annotations": {"argocd.argoproj.io/tracking-id": "infra_gpu:nvidia.com/ClusterPolicy:x/cluster-policy"}}
OLD_ARGO = {"labels": {"app.kubernetes.io/instance": "gpu"}, "managedFields": [{"manager": "argocd-controller"}]}
SYNCS = {"syncPolicy": {"automated": {}}}
GENERATED = {"ownerReferences": [{"kind": "ApplicationSet"}]}
SKIPPED = {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}
UNMANAGED = {"annotations": {"helmcharts.helm.cattle.io/unmanaged": "true"}}
TARGET = {"targetNamespace": "gpu-operator"}
RUNS, PAUSED, UNKNOWN = ("gitops-not-paused", "error"), ("gitops-managed", "warning"), ("gitops-managed", "error")


def owner(kind, spec, **metadata):
    return {kind: [{"metadata": {"name": "gpu", "namespace": "infra", **metadata}, "spec": spec}]}


@pytest.mark.parametrize(
    ("marks", "objects", "verdict"),
    [
        (FLUX, owner("helmreleases", {}), RUNS),
        (FLUX, owner("helmreleases", {"suspend": True}), PAUSED),
        (FLUX, owner("helmreleases", {"suspend": True}, namespace="other"), UNKNOWN),
        (FLUX, {"helmreleases": None}, UNKNOWN),
        (ARGO, owner("applications", SYNCS), RUNS),
        (ARGO, owner("applications", {}), PAUSED),
        (ARGO, owner("applications", {"syncPolicy": {"automated": {"enabled": False}}}), PAUSED),
        (ARGO, owner("applications", {}, **GENERATED), RUNS),
        (ARGO, owner("applications", SYNCS, **GENERATED, **SKIPPED), PAUSED),
        (ARGO, {}, UNKNOWN),
        (OLD_ARGO, owner("applications", SYNCS), RUNS),
        ({"annotations": HELM}, owner("helmcharts", TARGET), RUNS),
        ({"annotations": HELM}, owner("helmcharts", TARGET, **UNMANAGED), PAUSED),
        ({"annotations": HELM}, owner("helmcharts", {}), None),
        ({"annotations": HELM}, {"helmcharts": None}, UNKNOWN),
        ({"annotations": HELM, "labels": OLD_ARGO["labels"]}, {}, None),
        ({}, {}, ("policy-not-helms", "error")),
    ],
)
def test_an_owner_must_really_be_paused(marks, objects, verdict):
    def find(kind, name):
        assert name == "gpu"
        return objects.get(kind[1], [])

    findings = check_owners({POLICY: {"metadata": {"name": "cluster-policy", **marks}}}, find)
    assert [(finding.id, finding.severity) for finding in findings] == ([verdict] if verdict else [])

"""The owners that the stand-in can play."""

from lab.owner.argo_cd import ArgoCd2, ArgoCd3
from lab.owner.flux import HelmRelease, Kustomization
from lab.owner.k3s import Addon, HelmChart

# For each kind: the class of an app with a chart, that of one without, its namespace, and its CRDs.
ARGO = ("argocd", ["argoproj.io/v1alpha1/Application"])
FLUX = ("flux-system", ["helm.toolkit.fluxcd.io/v2/HelmRelease", "kustomize.toolkit.fluxcd.io/v1/Kustomization"])
K3S = ("kube-system", ["helm.cattle.io/v1/HelmChart", "helm.cattle.io/v1/HelmChartConfig", "k3s.cattle.io/v1/Addon"])
OWNERS = {
    "argo-cd-3": (ArgoCd3, ArgoCd3, *ARGO),
    "argo-cd-2": (ArgoCd2, ArgoCd2, *ARGO),
    "flux": (HelmRelease, Kustomization, *FLUX),
    "helmchart": (HelmChart, Addon, *K3S),
}
KINDS = tuple(OWNERS)

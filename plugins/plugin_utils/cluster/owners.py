# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The objects with which GitOps controllers say what they manage."""

from __future__ import annotations

from ..kube.api import Api, Object
from ..kube.errors import ApiError

APPLICATIONS = ("argoproj.io", "applications")
HELM_RELEASES = ("helm.toolkit.fluxcd.io", "helmreleases")
KUSTOMIZATIONS = ("kustomize.toolkit.fluxcd.io", "kustomizations")
HELM_CHARTS = ("helm.cattle.io", "helmcharts")
KINDS = (APPLICATIONS, HELM_RELEASES, KUSTOMIZATIONS, HELM_CHARTS)


def find_objects(api: Api, kind: tuple[str, str], name: str) -> list[Object] | None:
    """Those of that name in any namespace. None: the account may not look."""
    group, plural = kind
    try:
        served = api.find(f"/apis/{group}")
        if served is None:
            return []
        path = f"/apis/{served['preferredVersion']['groupVersion']}/{plural}"
        return list(api.items(path, fieldSelector=f"metadata.name={name}"))
    except ApiError as error:
        if error.status != 403:
            raise
        return None

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What someone set with kubectl, on an object that belongs to the Helm release."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.releases import Release
from ..kube.values import lookup, tree
from ..model.workloads import release_of

_HELM = "helm"


def patched_version(policy: Object | None, drivers: Iterable[Object]) -> str | None:
    """The version that is in force for the chart's driver, whatever the release's values say."""
    owner = _owner(policy, drivers)
    return lookup(owner[1], owner[2]) if owner else None


def take_over_version(api: Api, version: str) -> None:
    """After a deploy. Helm 3 leaves a field alone that its own manifests agree on, and Helm 4 leaves an equal value
    shared with whoever patched it, which would be a conflict at its next change."""
    owner = _owner(next(api.items(paths.CLUSTER_POLICIES), None), api.items(paths.NVIDIA_DRIVERS))
    if owner is None:
        return
    collection, found, field = owner
    path = f"{collection}/{found['metadata']['name']}"
    if lookup(found, field) != version:
        found = api.patch(path, tree({field: version}))
    *parents, last = (f"f:{key}" for key in field.split("."))
    entries = found["metadata"].get("managedFields", [])
    others = [lookup(entry["fieldsV1"], ".".join(parents), {}) for entry in entries if entry["manager"] != _HELM]
    if claims := [fields for fields in others if last in fields]:
        for fields in claims:
            del fields[last]
        api.patch(path, {"metadata": {"managedFields": entries}})


def patches_at_risk(installed: Release, live: Iterable[Object], wanted: Object) -> list[str]:
    """The fields that a server-side deploy would set back. The version isn't one, since we take it over."""
    if not installed.server_side or installed.status != "deployed":
        return []
    rendered = {_identity(raw): raw.get("spec") for raw in yaml.safe_load_all(installed.manifest) if raw}
    at_risk = []
    for found in live:
        kind, name = _identity(found)
        for field, value in _differences(rendered.get((kind, name)), found["spec"], ()):
            in_values = ".".join(field if kind == "ClusterPolicy" else ("driver", *field))
            if in_values != "driver.version" and lookup(wanted, in_values) != value:
                at_risk.append(f"{kind} {name}: spec.{'.'.join(field)}")
    return at_risk


def _identity(raw: Object) -> tuple[str, str]:
    return raw.get("kind", ""), lookup(raw, "metadata.name", "")


def _differences(rendered: Any, live: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """What only one side has was pruned or defaulted by the API server, or is no field of Helm's."""
    if isinstance(rendered, dict) and isinstance(live, dict):
        for key in rendered:
            yield from _differences(rendered[key], live.get(key), (*above, key))
    elif isinstance(rendered, list) and isinstance(live, list) and len(rendered) == len(live):
        if any(any(_differences(one, other, above)) for one, other in zip(rendered, live, strict=True)):
            yield above, live
    elif None not in (rendered, live) and rendered != live:
        yield above, live


def _owner(policy: Object | None, drivers: Iterable[Object]) -> tuple[str, Object, str] | None:
    """Which object holds the value driver.version: its collection, itself, and the field."""
    if policy is None or not lookup(policy, "spec.driver.enabled"):
        return None
    if lookup(policy, "spec.driver.useNvidiaDriverCRD"):
        owned = (driver for driver in drivers if release_of(driver) and release_of(driver) == release_of(policy))
        return next(((paths.NVIDIA_DRIVERS, driver, "spec.version") for driver in owned), None)
    return paths.CLUSTER_POLICIES, policy, "spec.driver.version"

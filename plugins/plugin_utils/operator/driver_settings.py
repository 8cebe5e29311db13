# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the user says of drivers: a version, and the entries of gpu_driver_groups."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..kube.api import Object
from ..kube.errors import ClusterError
from ..kube.values import load_documents, lookup

_DRIVER_VERSION = re.compile(r"\d{3}(\.\d+(\.\d+)?(-[\w.-]+)?)?|sha256:[0-9a-f]{64}", re.ASCII)
_NAME = re.compile(r"(?=.{1,63}$)[a-z0-9]+((-+|\.)[a-z0-9]+)*")
_OF_TOOLS = ("kubectl.kubernetes.io/", "meta.helm.sh/", "app.kubernetes.io/managed-by")
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}=({_WORD})?", re.ASCII)


@dataclass(frozen=True)
class Group:
    name: str
    nodes: tuple[str, ...] = ()  # those that get the selector's labels from us
    spec: Object = field(default_factory=dict, repr=False)  # of its NVIDIADriver, as far as the user gave it
    metadata: Object = field(default_factory=dict, repr=False)  # the labels and annotations of a whole manifest

    @property
    def selector(self) -> dict[str, str]:
        return self.spec.get("nodeSelector", {})


def checked_driver_version(given: Any, what: str) -> str:
    if isinstance(given, float):
        raise ClusterError(
            f"{what} is the number {given}: YAML read it as one and may have dropped a zero (580.10 becomes 580.1). "
            "Put it in quotes."
        )
    version = "" if given is None else str(given).strip()
    if version and not _DRIVER_VERSION.fullmatch(version):
        raise ClusterError(f"{what} is {version!r}. Write it like 580.126.20, or like 580 for precompiled drivers.")
    return version


def parse_groups(given: Any) -> tuple[Group, ...]:
    """A survey gives the list as YAML or JSON text."""
    try:
        documents = load_documents(given) if isinstance(given, str) else [given]
    except yaml.YAMLError:
        raise ClusterError("gpu_driver_groups is text that is neither YAML nor JSON.") from None
    entries = [entry for document in documents if document for entry in _entries(document)]
    if not all(isinstance(entry, dict) for entry in entries):
        raise ClusterError(
            "gpu_driver_groups must be a list of mappings with name, nodeSelector and version, or NVIDIADrivers."
        )
    groups = tuple(map(_group, entries))
    for name, count in Counter(group.name for group in groups).items():
        if count > 1:
            raise ClusterError(f"gpu_driver_groups has {count} groups called {name}.")
    return groups


def renamed_eviction(policy: Any, name: str) -> Any:
    """The chart says gpuPodDeletion, and the CRDs say podDeletion."""
    if not isinstance(policy, dict):
        return policy
    return {name if key in ("gpuPodDeletion", "podDeletion") else key: value for key, value in policy.items()}


def _entries(document: Any) -> list[Any]:
    """A list, one manifest, or what `kubectl get -o yaml` prints."""
    if isinstance(document, dict) and "kind" in document:
        return _entries(document.get("items") or []) if str(document["kind"]).endswith("List") else [document]
    return document if isinstance(document, list) else [None]


def _from_manifest(manifest: Object) -> tuple[Object, Object]:
    """The entry that means the same, and the metadata that are the user's own."""
    name, spec = lookup(manifest, "metadata.name"), manifest.get("spec")
    if manifest["kind"] != "NVIDIADriver" or not isinstance(spec, dict):
        raise ClusterError(
            f"gpu_driver_groups has the {manifest['kind']} {name}. Give NVIDIADrivers, each with a spec."
        )
    if unknown := sorted(manifest.keys() - {"apiVersion", "kind", "metadata", "spec", "status", "nodes"}):
        raise ClusterError(f"The NVIDIADriver {name} has {', '.join(unknown)} beside its spec. Move that into it.")
    metadata = {}
    for part in ("labels", "annotations"):
        given = lookup(manifest, f"metadata.{part}", {})
        if not isinstance(given, dict) or not all(isinstance(value, str) for value in given.values()):
            raise ClusterError(
                f"The {part} of the NVIDIADriver {name} must map names to text. Put the values in quotes."
            )
        metadata[part] = {key: value for key, value in given.items() if not key.startswith(_OF_TOOLS)}
    return {**spec, "name": name, "nodes": manifest.get("nodes")}, {part: own for part, own in metadata.items() if own}


def _group(given: Object) -> Group:
    entry, metadata = _from_manifest(given) if "kind" in given else (given, {})
    spec = {key: value for key, value in entry.items() if value is not None}
    name, nodes = spec.pop("name", None), spec.pop("nodes", [])
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ClusterError(
            f"A driver group's name is {name!r}. Use up to 63 lower-case letters, digits, hyphens and dots."
        )
    if isinstance(nodes, str):
        nodes = nodes.replace(",", " ").split()
    if not isinstance(nodes, list):
        raise ClusterError(f"The nodes of the driver group {name} must be a list of names.")
    if version := checked_driver_version(spec.pop("version", None), f"The version of the driver group {name}"):
        spec["version"] = version
    takes_the_rest = spec.get("default") is True or ("kind" in given and not spec.get("nodeSelector"))
    if nodes or not takes_the_rest:
        spec["nodeSelector"] = _selector(name, spec.get("nodeSelector"))
    if "upgradePolicy" in spec:
        spec["upgradePolicy"] = _policy(name, spec["upgradePolicy"])
    return Group(name, tuple(map(str, nodes)), spec, metadata)


def _selector(group: str, given: Any) -> dict[str, str]:
    if not given or not isinstance(given, dict):
        raise ClusterError(f"The driver group {group} needs a nodeSelector, such as {{node.type: {group}}}.")
    selector = {}
    for key, value in given.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if not isinstance(value, (str, int)):
            raise ClusterError(f"In the driver group {group}, the label {key} has the value {value}. Put it in quotes.")
        if not _LABEL.fullmatch(f"{key}={text}"):
            raise ClusterError(f"In the driver group {group}, {key}={text} isn't a valid node label.")
        selector[str(key)] = text
    return selector


def _policy(group: str, given: Any) -> Object:
    if not isinstance(given, dict):
        raise ClusterError(f"The upgradePolicy of the driver group {group} must be a mapping.")
    if {"gpuPodDeletion", "podDeletion"} <= given.keys():
        raise ClusterError(f"The driver group {group} has both gpuPodDeletion and podDeletion, which mean the same.")
    return renamed_eviction(given, "podDeletion")

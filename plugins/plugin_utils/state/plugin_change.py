# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The record of a change to the standalone plugin, which lasts until every node runs the same plugin again."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.releases import Release
from .record import FORMAT, STATE_NAMESPACE, load_secret, parse_versioned, store_secret

_SECRET = "gpuops-nvidia-plugin-change"


@dataclass(frozen=True)
class PluginChange:
    target: str  # the release's title; empty for the plain DaemonSet
    daemonset: Object | None = field(default=None, repr=False)  # the plain one, as it was before
    release: Release | None = field(default=None, repr=False)  # as it was before
    resources: dict[str, dict[str, int]] = field(default_factory=dict)  # what each node offered then
    own_values: Object = field(default_factory=dict, repr=False)  # the user's, of those that we override meanwhile
    went_back: bool = False

    @property
    def moves(self) -> bool:
        """Whether it leads from the plain DaemonSet to Helm."""
        return bool(self.target and self.daemonset)


def load_plugin_change(api: Api) -> PluginChange | None:
    text = load_secret(api, _SECRET)
    if text is None:
        return None
    stored = parse_versioned(text, f"Secret {STATE_NAMESPACE}/{_SECRET}")
    del stored["format"]
    return PluginChange(**{**stored, "release": stored["release"] and Release(**stored["release"])})


def store_plugin_change(api: Api, change: PluginChange) -> None:
    store_secret(api, _SECRET, json.dumps({"format": FORMAT, **asdict(change)}))


def delete_plugin_change(api: Api) -> None:
    api.delete(paths.of("secrets", STATE_NAMESPACE, _SECRET))

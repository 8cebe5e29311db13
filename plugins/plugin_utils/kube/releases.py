# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Helm releases, read from the Secrets in which Helm keeps them."""

from __future__ import annotations

import base64
import gzip
import json
from dataclasses import dataclass, field

from . import paths
from .api import Api, Object


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    revision: int = 1
    status: str = "deployed"
    server_side: bool = False  # Helm 4 keeps the way in which a release was first applied
    chart: str = ""
    chart_version: str = ""
    defaults: Object = field(default_factory=dict, repr=False)
    values: Object = field(default_factory=dict, repr=False)
    manifest: str = field(default="", repr=False)
    secret: Object = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, secret: Object) -> Release:
        stored = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
        return cls(
            name=stored["name"],
            namespace=stored["namespace"],
            revision=stored["version"],
            status=stored["info"]["status"],
            server_side=stored.get("apply_method") == "ssa",
            chart=stored["chart"]["metadata"]["name"],
            chart_version=stored["chart"]["metadata"]["version"],
            defaults=stored["chart"].get("values") or {},
            values=stored.get("config") or {},
            manifest=stored.get("manifest", ""),
            secret=secret,
        )

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"


def release_secrets(api: Api, namespace: str, name: str) -> list[Object]:
    """Oldest revision first."""
    secrets = api.items(paths.of("secrets", namespace), labelSelector=f"owner=helm,name={name}")
    return sorted(secrets, key=lambda secret: int(secret["metadata"]["labels"]["version"]))


def read_release(api: Api, namespace: str, name: str) -> Release | None:
    secrets = release_secrets(api, namespace, name)
    release = Release.parse(secrets[-1]) if secrets else None
    return None if release is None or release.status == "uninstalled" else release

"""What k3s and RKE2 make of an app."""

import base64
import gzip
import hashlib
import json

from lab.owner.apps import VALUES, App, Release
from lab.owner.client import item


class HelmChart(Release):
    helm = manager = "helm"
    HASH, UNMANAGED = "helmcharts.helm.cattle.io/configHash", "helmcharts.helm.cattle.io/unmanaged"

    def marks(self, _wanted, _file):
        return {}

    def owners(self):
        first, second = ({"valuesContent": self.files.get(name, "")} for name in VALUES)
        spec = {"chart": str(self.chart), "targetNamespace": self.namespace, "createNamespace": True, **first}
        chart = item("helm.cattle.io/v1", "HelmChart", self.release, "kube-system", spec=spec)
        config = item("helm.cattle.io/v1", "HelmChartConfig", self.release, "kube-system", spec=second)
        return [chart, config] if VALUES[1] in self.files else [chart]

    def is_paused(self, live):
        return self.UNMANAGED in live["metadata"].get("annotations", {})

    def pausing(self, paused):
        return {"metadata": {"annotations": {self.UNMANAGED: "true" if paused else None}}}

    def _hash(self):
        return hashlib.sha256(json.dumps(self.owners()).encode()).hexdigest().upper()[:63]

    def made(self, latest):
        """An upgrade by hand inherits the label, and so goes unnoticed."""
        return latest.get(self.HASH) == self._hash()

    def correct_drift(self):
        return []

    def deploy(self, _before):
        if self.latest().get("status") == "failed":
            self.remove()
        self.upgrade(f"--labels={self.HASH}={self._hash()}")


class Addon(App):
    """k3s's manifests folder, where FILE.skip pauses a file. A file is applied only when it changes."""

    manager, PREFIX = "deploy@server", "objectset.rio.cattle.io/"

    def __init__(self, client, folder, files, scratch):
        self._folder = folder
        super().__init__(client, folder, files, scratch)

    def marks(self, wanted, file):
        owner = {"id": "", "owner-gvk": "k3s.cattle.io/v1, Kind=Addon", "owner-name": file.partition(".")[0]}
        owner["owner-namespace"] = "kube-system"
        labels = {f"{self.PREFIX}hash": hashlib.sha1("".join(owner.values()).encode()).hexdigest()}
        owner["applied"] = base64.b64encode(gzip.compress(json.dumps(wanted).encode(), mtime=0)).decode().rstrip("=")
        return {"labels": labels, "annotations": {self.PREFIX + key: value for key, value in owner.items()}}

    def tracks(self, wanted, metadata):
        key = f"{self.PREFIX}hash"
        return metadata.get("labels", {}).get(key) == wanted["metadata"]["labels"][key]

    def owners(self):
        root = f"/var/lib/rancher/k3s/server/manifests/{self.name}"
        return [
            item("k3s.cattle.io/v1", "Addon", name.partition(".")[0], "kube-system", spec={"source": f"{root}/{name}"})
            for name in self.manifests
        ]

    def paused(self):
        return any(self._folder.glob("*.skip"))

    def pause(self, paused):
        for skip in (self._folder / f"{name}.skip" for name in self.manifests):
            skip.touch() if paused else skip.unlink(missing_ok=True)

    def heal(self):
        return []

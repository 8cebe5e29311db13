"""What Flux makes of an app."""

import base64
import hashlib

import yaml

from lab.owner.apps import App, Release
from lab.owner.client import is_crd, item

SOURCE = {"kind": "GitRepository", "name": "flux-system"}


def _flux_labels(controller, name):
    return {f"{controller}.toolkit.fluxcd.io/name": name, f"{controller}.toolkit.fluxcd.io/namespace": "flux-system"}


class Kustomization(App):
    manager = "kustomize-controller"

    def marks(self, _wanted, _file):
        return {"labels": _flux_labels("kustomize", self.name)}

    def owners(self):
        spec = {"interval": "1s", "path": f"./{self.name}", "prune": True, "sourceRef": SOURCE}
        return [item("kustomize.toolkit.fluxcd.io/v1", "Kustomization", self.name, "flux-system", spec=spec)]


class HelmRelease(Release):
    manager = "helm-controller"

    @property
    def storage(self):
        return self.settings.get("storageNamespace", "flux-system")

    def default_release(self):
        name = f"{self.namespace}-{self.name}"
        return name if len(name) <= 53 else f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"

    def marks(self, wanted, _file):
        labels = _flux_labels("helm", self.name)
        if is_crd(wanted):
            return {"labels": labels}
        annotations = {"meta.helm.sh/release-name": self.release, "meta.helm.sh/release-namespace": self.namespace}
        return {"labels": {**labels, "app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations}

    def owners(self):
        values = {name: self.files[name] for name in self.values}
        spec = {
            "interval": "1s",
            "chart": {"spec": {"chart": str(self.chart), "sourceRef": SOURCE}},
            "targetNamespace": self.namespace,
            **{key: self.settings[key] for key in ("releaseName", "storageNamespace") if key in self.settings},
            "install": {"createNamespace": True},
            "upgrade": {"crds": "CreateReplace"},
            "driftDetection": {"mode": "enabled"},
            "valuesFrom": [{"kind": "ConfigMap", "name": f"{self.name}-values", "valuesKey": key} for key in values],
        }
        status = {"storageNamespace": self.storage}
        return [
            item("helm.toolkit.fluxcd.io/v2", "HelmRelease", self.name, "flux-system", spec=spec, status=status),
            item("v1", "ConfigMap", f"{self.name}-values", "flux-system", data=values),
        ]

    def made(self, latest):
        return latest == self._made

    def correct_drift(self):
        return App.heal(self)

    def deploy(self, _before):
        rendered = self.scratch / "post-rendered"
        rendered.write_text(yaml.safe_dump_all(wanted for wanted in self.objects if not is_crd(wanted)))
        self.upgrade("--take-ownership", "--history-max=5", "--post-renderer=cat", f"--post-renderer-args={rendered}")
        self._made = self.latest()
        for wanted in self.objects:  # Helm's CLI has no flag for its field manager
            entries = self.client.get(wanted)["metadata"].get("managedFields", [])
            if mine := [each for each in entries if (each["manager"], each["operation"]) == ("helm", "Update")]:
                mine[0]["manager"] = self.manager
                patch = {"metadata": {"managedFields": entries}}
                self.client.call("PATCH", self.client.path(wanted), patch, "merge-patch+json")

    def run_helm(self, *arguments):
        """Helm's CLI can't store a release outside its namespace, so it works on a copy there, in ConfigMaps."""
        if self.storage == self.namespace:
            return super().run_helm(*arguments)
        secrets = self.client.revisions("secrets", self.storage, self.release)
        for secret in secrets:
            self._copy(secret, "ConfigMap", self.namespace, base64.b64decode(secret["data"]["release"]))
        try:
            return super().run_helm(*arguments, driver="configmap")
        finally:
            stale = {secret["metadata"]["name"] for secret in secrets}
            for copy in reversed(self.client.revisions("configmaps", self.namespace, self.release)):
                data, name = base64.b64encode(copy["data"]["release"].encode()), copy["metadata"]["name"]
                self._copy(copy, "Secret", self.storage, data, type="helm.sh/release.v1")
                self.client.delete(item("v1", "ConfigMap", name, self.namespace))
                stale.discard(name)
            for name in stale:
                self.client.delete(item("v1", "Secret", name, self.storage))

    def _copy(self, record, kind, namespace, data, **fields):
        copy = item("v1", kind, record["metadata"]["name"], namespace, data={"release": data.decode()}, **fields)
        copy["metadata"]["labels"] = record["metadata"]["labels"]
        self.client.put(copy)

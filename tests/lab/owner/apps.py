"""An app at one commit, and what every owner does with it."""

import json
import tempfile
from pathlib import Path

import yaml
from kubernetes.utils import parse_quantity

from lab.machine import wait_for
from lab.owner.client import identity, is_crd

VALUES = ("values.yaml", "gitops-values.yaml")
MERGED_LISTS = {"containers", "initContainers", "env", "volumes", "volumeMounts", "ports", "imagePullSecrets"}


def _differences(wanted, live, where, merged):
    """What the server or others added is no difference, except in a list that is replaced as a whole."""
    if wanted is None or (live is None and not wanted):
        return []
    if isinstance(wanted, dict) and isinstance(live, dict):
        return [text for key in wanted for text in _differences(wanted[key], live.get(key), f"{where}.{key}", merged)]
    if isinstance(wanted, list) and isinstance(live, list):
        if where.rpartition(".")[2] in merged:
            same = all(any(not _differences(one, other, where, merged) for other in live) for one in wanted)
        else:
            pairs = zip(wanted, live, strict=False)
            same = len(wanted) == len(live) and not any(_differences(*pair, where, merged) for pair in pairs)
    elif ".resources." in where and isinstance(live, str):
        same = parse_quantity(str(wanted)) == parse_quantity(live)
    else:
        same = wanted == live
    return [] if same else [f"{where} is {live!r}, not {wanted!r}"]


def _documents(text):
    return [json.loads(json.dumps(each, default=str)) for each in yaml.safe_load_all(text) if each]


class App:
    """Applies what it renders, and prunes the rest. `owners` are the owner's own objects; the first can be paused."""

    helm, apply_flags, orphans_when_paused = "helm3", ("--server-side", "--force-conflicts"), True

    def __init__(self, client, folder, files, scratch):
        self.client, self.name, self.files = client, folder.name, files
        self.settings = yaml.safe_load(files["app.yaml"])
        self.namespace, self.scratch = self.settings["namespace"], Path(tempfile.mkdtemp(dir=scratch))
        self.release = self.settings.get("releaseName") or self.default_release()
        self.chart = self.settings.get("chart") and folder / self.settings["chart"]
        self.values = [name for name in VALUES if name in files]
        self.manifests = {} if self.chart else {n: t for n, t in files.items() if n not in ("app.yaml", *VALUES)}
        self.objects = []
        for name, text in ({"": self._template()} if self.chart else self.manifests).items():
            for wanted in _documents(text):
                wanted.pop("status", None)
                wanted["metadata"]["namespace"] = wanted["metadata"].get("namespace") or self.namespace
                for part, marks in self.marks(wanted, name).items():
                    wanted["metadata"][part] = {**(wanted["metadata"].get(part) or {}), **marks}
                self.objects.append(wanted)
        for wanted in self.objects:
            if self._is_cluster_scoped(wanted):
                del wanted["metadata"]["namespace"]

    def _is_cluster_scoped(self, wanted):
        for spec in (crd["spec"] for crd in self.objects if is_crd(crd)):
            if (spec["group"], spec["names"]["kind"]) == identity(wanted)[:2]:
                return spec["scope"] == "Cluster"
        return (path := self.client.path(wanted)) and f"/namespaces/{identity(wanted)[2]}/" not in path

    def _template(self):
        for name in self.values:
            (self.scratch / name).write_text(self.files[name])
        groups = self.client.call("GET", "/apis")["groups"]
        served = [f"--api-versions={version['groupVersion']}" for group in groups for version in group["versions"]]
        served.append(f"--kube-version={self.client.call('GET', '/version')['gitVersion']}")
        return self.client.run(self.helm, "template", *self.helm_arguments(), "--include-crds", *served)

    def default_release(self):
        return self.name

    def place(self):
        """An app whose place changes is removed, and deployed anew."""
        return type(self)

    def helm_arguments(self):
        values = (f"--values={self.scratch / name}" for name in self.values)
        return self.release, self.chart, f"--namespace={self.namespace}", "--no-hooks", *values

    def paused(self):
        live = self.owners() and self.client.get(self.owners()[0])
        return bool(live and self.is_paused(live))

    def pause(self, paused):
        self.client.call("PATCH", self.client.path(self.owners()[0]), self.pausing(paused), "merge-patch+json")

    def is_paused(self, live):
        return live["spec"].get("suspend")

    def pausing(self, paused):
        return {"spec": {"suspend": paused}}

    def as_compared(self, wanted):
        return self.client.get(wanted)

    def drift(self):
        texts = []
        for wanted in self.objects:
            group, kind, namespace, name = identity(wanted)
            where, live = f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}", self.as_compared(wanted)
            if not live:
                texts.append(f"{where} is missing")
            elif not (is_crd(wanted) and self.chart):
                compared = {key: value for key, value in wanted.items() if key != "stringData"}
                texts += _differences(compared, live, f"{where} ", () if "." in group else MERGED_LISTS)
        return texts

    def heal(self):
        """What it set back."""
        if texts := self.drift():
            self.apply(self.objects)
        return texts

    def apply(self, objects):
        crds = [wanted for wanted in objects if is_crd(wanted)]
        for batch in filter(None, (crds, [wanted for wanted in objects if not is_crd(wanted)])):
            wait_for(lambda batch=batch: all(map(self.client.path, batch)), f"the kinds of {self.name}", 15)
            text = json.dumps({"apiVersion": "v1", "kind": "List", "items": batch})
            self.client.run("kubectl", "apply", "-f-", f"--field-manager={self.manager}", *self.apply_flags, text=text)

    def deploy(self, before):
        self.apply(self.objects)
        if before:
            before.remove(keep={identity(wanted) for wanted in self.objects})

    def remove(self, keep=()):
        """An object that another app has marked since is no longer this one's."""
        for wanted in self.objects:
            live = identity(wanted) not in keep and self.client.get(wanted)
            if live and self.tracks(wanted, live["metadata"]):
                self.client.delete(wanted)

    def tracks(self, wanted, metadata):
        marks = self.marks(wanted, "")
        return marks and not _differences(marks, metadata, "", ())


class Release(App):
    """An app that has a Helm release."""

    @property
    def storage(self):
        return self.namespace

    def place(self):
        return self.release, self.namespace, self.storage

    def latest(self):
        revisions = self.client.revisions("secrets", self.storage, self.release)
        return revisions[-1]["metadata"]["labels"] if revisions else {}

    def heal(self):
        latest = self.latest()
        if latest.get("status", "").startswith(("pending", "uninstalling")):
            return []
        if latest.get("status") == "deployed" and self.made(latest):
            return self.correct_drift()
        self.deploy(self)
        return [
            f"release {self.release} was " + ("{status} at revision {version}".format(**latest) if latest else "gone")
        ]

    def upgrade(self, *flags):
        self.apply([wanted for wanted in self.objects if is_crd(wanted)])
        self.run_helm("upgrade", *self.helm_arguments(), "--install", "--skip-crds", "--reset-values", *flags)

    def remove(self):
        self.run_helm("uninstall", self.release, f"--namespace={self.namespace}", "--no-hooks", "--ignore-not-found")

    def run_helm(self, *arguments, **options):
        self.client.run(self.helm, *arguments, **options)

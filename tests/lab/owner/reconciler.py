"""The loop that takes the cluster to the folder's last commit."""

import contextlib
import shutil
import tempfile
import threading
import time
from pathlib import Path

import yaml

from lab.machine import wait_for
from lab.owner.client import Client, identity, item
from lab.owner.kinds import OWNERS

RETRY_SECONDS = 10


class Owner:
    """`healed` has a text for each time that it set back a change which no commit made."""

    def __init__(self, kind, folder, kubeconfig):
        self.kind, self.folder, self.healed = kind, Path(folder).absolute(), []
        self._client = Client(kubeconfig)
        self._commit, self._rendered, self._deployed, self._failed = {}, {}, {}, {}
        self._writing, self._reconciling, self._stop = threading.Lock(), threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def __enter__(self):
        namespace, kinds = OWNERS[self.kind][2:]
        self._client.create_namespace(namespace)
        for group, version, kind in (each.split("/") for each in kinds):
            schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
            spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
            spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
            name, example = f"{kind.lower()}s.{group}", item(f"{group}/{version}", kind, "any")
            self._client.put(item("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec))
            wait_for(lambda example=example: self._client.path(example), name)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.mkdtemp(prefix="owner-")
        self._thread.start()
        return self

    def __exit__(self, *_):
        """What it deployed stays."""
        self._stop.set()
        self._thread.join()
        shutil.rmtree(self._scratch)

    @contextlib.contextmanager
    def commit(self):
        """Until the block ends, the commit before it is the one that is reconciled."""
        with self._writing:
            self._read()
            yield

    def wait(self):
        """Until the last commit is deployed, except in apps that are paused."""
        with self._reconciling:
            self._reconcile()
            for _, _, error in self._failed.values():
                raise error

    def drift(self):
        with self._reconciling:
            return [text for name, files in self._head().items() for text in self._render(name, files).drift()]

    def pause(self, app, paused):
        with self._reconciling:
            self._deployed[app].pause(paused)

    def _loop(self):
        while not self._stop.wait(1):
            with self._reconciling, contextlib.suppress(FileNotFoundError):  # a file went outside a commit
                self._reconcile()

    def _read(self):
        apps = sorted(path.parent for path in self.folder.glob("*/app.yaml"))
        self._commit = {app.name: {file.name: file.read_text() for file in sorted(app.glob("*.yaml"))} for app in apps}

    def _head(self):
        if self._writing.acquire(blocking=False):
            try:
                self._read()
            finally:
                self._writing.release()
        return self._commit

    def _render(self, name, files):
        if name not in self._rendered or self._rendered[name].files != files:
            kind = OWNERS[self.kind][0 if yaml.safe_load(files["app.yaml"]).get("chart") else 1]
            self._rendered[name] = kind(self._client, self.folder / name, files, self._scratch)
        return self._rendered[name]

    def _reconcile(self):
        commit, now = self._head(), time.monotonic()
        self._failed = {name: f for name, f in self._failed.items() if f[0] == commit.get(name) and now < f[1]}
        for name in [*(name for name in self._deployed if name not in commit), *commit]:
            try:
                if name in self._failed:
                    continue
                if name in commit:
                    self._sync(name, commit[name])
                else:
                    self._remove(name)
            except Exception as error:  # wait() raises it
                self._failed[name] = commit.get(name), time.monotonic() + RETRY_SECONDS, error

    def _sync(self, name, files):
        before = self._deployed.get(name)
        if before and before.paused():
            return
        if before and before.files == files:
            if texts := before.heal():
                self.healed.append(f"{name}: {'; '.join(texts)}")
            return
        app = self._render(name, files)
        if before and before.place() != app.place():
            self._remove(name)
            before = None
        self._client.create_namespace(app.namespace)
        owners = {identity(each): each for each in app.owners()}
        for each in owners.values():
            self._client.put(each)
        for each in before.owners() if before else ():
            if identity(each) not in owners:
                self._client.delete(each)
        app.deploy(before)
        self._deployed[name] = app

    def _remove(self, name):
        app = self._deployed[name]
        if not (app.orphans_when_paused and app.paused()):
            app.remove()
        for each in filter(self._client.get, app.owners()):
            self._client.call("PATCH", self._client.path(each), {"metadata": {"finalizers": None}}, "merge-patch+json")
            self._client.delete(each)
        del self._deployed[name]

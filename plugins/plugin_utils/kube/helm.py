# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The helm binary, 3 or 4."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from functools import cached_property
from pathlib import Path

from ...module_utils._host.redaction import redact_foreign
from . import paths
from .api import Api, Object
from .errors import ClusterError
from .releases import Release, read_release, release_secrets

_TIMEOUT = 900
_PENDING_SECONDS = 10
_OUR_REVISION = "gpuops.nvidia/revision"  # Helm copies labels to later revisions, so the value says which one we made


class Helm:
    def __init__(self, api: Api, binary: str = "helm") -> None:
        self._api = api
        self._binary = binary

    def run(self, *arguments: str, values: Object | None = None) -> str:
        """Values go in through a pipe: they may hold credentials."""
        program = shutil.which(os.path.expanduser(self._binary))
        if program is None:
            raise ClusterError(
                f"Helm ({self._binary}) isn't on the controller. Install it, for example with "
                "`snap install helm --classic` or `brew install helm`, or set gpu_helm_binary."
            )
        try:
            with self._api.connection.helm_environment(self._api.access.scratch) as environment:
                done = subprocess.run(
                    [program, *arguments, *(() if values is None else ("--values", "-"))],
                    input=json.dumps(values or {}),
                    env=environment,
                    capture_output=True,
                    text=True,
                    timeout=_TIMEOUT,
                    check=False,
                )
        except subprocess.TimeoutExpired:
            raise ClusterError(f"helm {arguments[0]} didn't end within {_TIMEOUT} s.") from None
        if done.returncode:
            raise ClusterError(f"helm {arguments[0]} failed: {redact_foreign(done.stderr.strip())[-2000:]}")
        return done.stdout

    @cached_property
    def major(self) -> int:
        version = self.run("version", "--template", "{{.Version}}").strip()
        major, minor, *_ = (*version.lstrip("v").split("."), "")
        if major not in ("3", "4") or (major == "3" and int(minor) < 13):
            raise ClusterError(f"{self._binary} is version {version}. Helm 3 (from 3.13) or 4 is needed.")
        return int(major)

    def render(self, namespace: str, name: str, chart: str, values: Object) -> str:
        """The chart's manifests for this cluster, with the CRDs of the chart and of the subcharts that are on."""
        cluster = ("--namespace", namespace, "--kube-version", self._api.get("/version")["gitVersion"])
        return self.run("template", name, chart, *cluster, "--include-crds", values=values)

    def deploy(self, namespace: str, name: str, chart: str, values: Object) -> None:
        """Without hooks: their Jobs need a node that takes pods, and a failure may have left the only one cordoned."""
        self._clear_interrupted(namespace, name)
        # Helm 4 applies server-side, and would stop at a field that someone once changed with kubectl.
        take_over = ["--force-conflicts"] if self.major >= 4 and self._applies_server_side(namespace, name) else []
        earlier = release_secrets(self._api, namespace, name)
        revision = int(earlier[-1]["metadata"]["labels"]["version"]) + 1 if earlier else 1
        ours = ("--labels", f"{_OUR_REVISION}={revision}")
        arguments = ("--install", name, chart, "--namespace", namespace, "--reset-values", *ours, *take_over)
        self._api.before_write(paths.of("secrets", namespace))
        self.run("upgrade", *arguments, "--no-hooks", values=values)

    def deploy_stored(self, release: Release) -> None:
        """Deploys a release from its own manifest, so with no chart and no network."""
        files = {
            "Chart.yaml": json.dumps({"apiVersion": "v2", "name": release.chart, "version": release.chart_version}),
            "values.yaml": json.dumps(release.defaults),
            "manifest": release.manifest,
            "templates/all.yaml": '{{ .Files.Get "manifest" }}',
        }
        with tempfile.TemporaryDirectory(dir=self._api.access.scratch) as chart:
            Path(chart, "templates").mkdir()
            for name, text in files.items():
                Path(chart, name).write_text(text, encoding="utf-8")
            self.deploy(release.namespace, release.name, chart, release.values)

    def uninstall(self, namespace: str, name: str) -> None:
        """Without hooks: NFD's would prune the labels by which the other plugin finds its nodes."""
        if read_release(self._api, namespace, name):
            self._api.before_write(paths.of("secrets", namespace))
            self.run("uninstall", name, "--namespace", namespace, "--no-hooks")

    def _applies_server_side(self, namespace: str, name: str) -> bool:
        release = read_release(self._api, namespace, name)
        return release is None or release.server_side

    def _clear_interrupted(self, namespace: str, name: str) -> None:
        """A killed Helm leaves a pending revision that blocks every later one. Someone else's may still be at work."""
        give_up = time.monotonic() + _PENDING_SECONDS
        while (release := read_release(self._api, namespace, name)) and _is_pending(release):
            if time.monotonic() < give_up:
                time.sleep(1)
            elif release.secret["metadata"]["labels"].get(_OUR_REVISION) == str(release.revision):
                self._api.delete(paths.of("secrets", namespace, release.secret["metadata"]["name"]))
            else:
                raise ClusterError(
                    f"The release {release.title} is {release.status}, by a Helm that isn't ours. Let it end; if it "
                    f"was killed, run: helm rollback {name} --namespace {namespace}"
                )


def _is_pending(release: Release) -> bool:
    return release.status.startswith("pending-")

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The base of the modules that run on the controller.

They are action plugins: the Kubernetes client is imported once for the run and not once for each task, `become` and
the host's connection don't matter, and they still work for a host that is unreachable.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import re
from collections.abc import Mapping
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.common.yaml import yaml_load
from ansible.plugins.action import ActionBase

from ...module_utils._host.redaction import redact_text, remember_texts
from .. import diagnosis  # noqa: F401  # completes the catalogue of findings
from ..checks import access
from ..checks.catalogue import apply_waivers
from ..checks.misspelt import check_misspelling
from ..cluster.rights import missing_rights
from ..engine.run import Run, end_with_the_run
from ..engine.tools import Tools
from ..engine.turn import Terms
from ..kube.access import Access
from ..kube.api import Api
from ..kube.errors import ApiError, ClusterError
from ..model.finding import ERROR, WARNING, Finding
from ..model.lookup import names
from .misspellings import Misspelling
from .variables import inspect

_PLUGINS = __name__.rpartition(".plugin_utils.")[0]
_OUTAGE_SECONDS = 180
_SPEC_KEYS = ("type", "elements", "required", "default")


class ClusterAction(ActionBase):
    """A subclass names its MODULE, whose documentation is also its argument spec, and implements `execute`."""

    MODULE = ""
    _requires_connection = False
    _supports_check_mode = True
    _unverified = False

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        end_with_the_run()
        spec = documented_options(self.MODULE)
        given = _plain(self._task.args)
        self.misspelt: list[Misspelling] = []
        if "cluster" in given or "report_dir" in given:  # it starts a run, and a role used alone has had no preflight
            hosts = self.task_vars.get("ansible_play_hosts", ())
            complaints, self.misspelt = inspect(self.task_vars, hosts, self._templar.template)
            if complaints:
                return {"failed": True, "msg": " ".join(complaints)}
        checked = ArgumentSpecValidator(spec).validate(_as_meant(given, spec))
        if checked.error_messages:
            return {"failed": True, "msg": redact_text(f"{self.MODULE}: {'; '.join(checked.error_messages)}")}
        self.this_run = Run()
        self.use_cluster(checked.validated_parameters.get("cluster") or {})
        try:
            return {"changed": False, **self.execute(checked.validated_parameters)}
        except ClusterError as error:
            return {"failed": True, "msg": self.explain(error)}

    def input_findings(self) -> list[Finding]:
        """What is amiss with the variables and the connection, whatever the playbook does."""
        findings = [check_misspelling(str(found), found.harmful) for found in self.misspelt]
        if self._unverified:
            findings.append(access.UNVERIFIED(None, severity=WARNING))
        return findings

    def judged_input(self, options: Mapping[str, Any]) -> list[Finding]:
        """The same with the waivers applied, for a playbook that makes no plan."""
        findings = self.input_findings()
        return apply_waivers(
            findings,
            {found.id for found in findings if found.severity == ERROR} & set(names(options["cluster"]["waive"])),
        )

    def use_cluster(self, cluster: Mapping[str, Any]) -> None:
        self.access = Access.from_options(cluster, os.environ, str(self.this_run.folder))

    def explain(self, error: ClusterError) -> str:
        """The error without secrets. A denied request comes with all the rights that the account lacks."""
        lines = [str(error)]
        if isinstance(error, ApiError) and error.status == 403:
            with contextlib.suppress(ClusterError):
                if missing := missing_rights(self.connect()):
                    lines += ["Of the rights that the playbooks need, the account lacks:", *missing]
        return redact_text("\n".join(lines))

    def connect(self, retry_seconds: float = 10) -> Api:
        api = Api(self.access, retry_seconds)
        self._unverified = not api.connection.transport.verify_ssl
        return api

    def start_run(self, wait: float) -> Api:
        """A wrong address fails soon. Once the server has answered, the wait for the lease outlasts an outage."""
        self.connect().get("/version")
        api = self.connect(_OUTAGE_SECONDS)
        self.this_run.start(api, wait, self.say)
        return api

    def connect_to_change(self) -> Api:
        """Connects with the run's lease, and retries through an outage of the API server."""
        api = self.connect(_OUTAGE_SECONDS)
        self.this_run.hold_lease(api, 0, self.say)
        return api

    def tools_of_run(self) -> Tools:
        """What the run's plan has fixed, with a connection that holds its lease."""
        terms = self.this_run.load(Terms)
        remember_texts(terms.secrets)
        self.use_cluster(terms.settings.cluster)
        return Tools(self.connect_to_change(), terms.settings, self.this_run.folder, self.say, terms.pace)

    @property
    def inventory(self) -> set[str]:
        return set(self.task_vars.get("groups", {}).get("all", ()))

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    def say(self, message: str) -> None:
        self._display.display(redact_text(message))


def documented_options(module: str) -> dict[str, Any]:
    documentation = yaml_load(importlib.import_module(f"{_PLUGINS}.modules.{module}").DOCUMENTATION)
    options = dict(documentation.get("options", {}))
    for reference in documentation.get("extends_documentation_fragment", ()):
        name, *section = reference.split(".")[2:]
        fragment = importlib.import_module(f"{_PLUGINS}.doc_fragments.{name}").ModuleDocFragment
        options.update(
            yaml_load(getattr(fragment, section[0].upper() if section else "DOCUMENTATION")).get("options", {})
        )
    return _spec(options)


def _spec(options: dict[str, Any]) -> dict[str, Any]:
    spec = {name: {key: option[key] for key in _SPEC_KEYS if key in option} for name, option in options.items()}
    for name, option in options.items():
        if "choices" in option:
            spec[name]["choices"] = list(option["choices"])  # documentation may describe each in a mapping
        if "suboptions" in option:
            spec[name].update(options=_spec(option["suboptions"]), apply_defaults=option["type"] == "dict")
    return spec


def _as_meant(given: dict[str, Any], spec: dict[str, Any]) -> dict[str, Any]:
    """A variable or a survey's question that was left blank means the default, and a list may come as one text."""
    meant = {}
    for name, value in given.items():
        option = spec.get(name, {})
        if isinstance(value, dict) and "options" in option:
            value = _as_meant(value, option["options"])
        elif isinstance(value, str) and option.get("elements") in ("str", "path"):
            value = [entry.strip() for entry in re.split(r"[,\n]", value) if entry.strip()]
        elif isinstance(value, str):
            value = value.strip() if option.get("type") in ("str", "path") else value
        if value not in ("", None) or not option:
            meant[name] = value
    return meant


def _plain(value: Any) -> Any:
    """Ansible's tagged values as the built-in types that YAML and JSON writers know."""
    if isinstance(value, dict):
        return {_plain(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(entry) for entry in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str(value))

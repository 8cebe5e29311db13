# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The base of the modules that run on the controller.

They are action plugins: the Kubernetes client is imported once for the run and not once for each task, `become` and
the host's connection don't matter, and they still work for a host that is unreachable.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.parsing.convert_bool import boolean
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
from ..kube.connection import Connection
from ..kube.errors import ApiError, ClusterError
from ..model.finding import ERROR, WARNING, Finding
from ..model.hosts import Host
from ..model.lookup import names
from ..reports import Origin
from .command_line import CommandLine
from .misspellings import Misspelling
from .options import Sources, as_meant, common_settings, documented_options, sources_of, with_variables
from .progress import announce, signs_of_life, step_of
from .readings import with_readings
from .scopes import Scopes, plain
from .variables import inspect

_OUTAGE_SECONDS = 180


class ClusterAction(ActionBase):
    """A subclass names its MODULE, whose documentation is also its argument spec, and implements `execute`."""

    MODULE = ""
    _requires_connection = False
    _supports_check_mode = True
    _unverified = False
    _connection_made: Connection | None = None

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        end_with_the_run()
        self.scopes, self.this_run = Scopes(self, self.task_vars), Run()
        spec = documented_options(self.MODULE)
        self.given = given = as_meant(plain(self._task.args), spec)
        self.misspelt: list[Misspelling] = []
        self.sources: Sources = {}
        if self.reads_variables(given):  # a role or a module that is used alone has had no preflight
            hosts = self.task_vars.get("ansible_play_hosts", ())
            complaints, self.misspelt = inspect([self.scopes.own, *map(self.scopes.of, hosts)])
            if complaints:
                return {"failed": True, "msg": " ".join(complaints)}
            self.sources = self.variables_for(spec, given)
            given = as_meant(with_variables(given, self.sources, self.scopes.own), spec)
        checked = ArgumentSpecValidator(spec).validate(given)
        if checked.error_messages:
            return {"failed": True, "msg": redact_text(f"{self.MODULE}: {'; '.join(checked.error_messages)}")}
        options = checked.validated_parameters
        if options.get("hosts"):
            options["hosts"] = with_readings(self.this_run, options["hosts"])
        self.use_cluster(options.get("cluster") or {})
        try:
            with self.while_at_work(given):
                return {"changed": False, **self.execute(options)}
        except ClusterError as error:
            return {"failed": True, "msg": self.explain(error)}

    def while_at_work(self, given: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
        who = "cluster" if self._task.run_once else self.task_vars["inventory_hostname"]
        return signs_of_life(step_of(who, self._task.get_name()))

    def reads_variables(self, given: Mapping[str, Any]) -> bool:
        """Not in a later step of a run, which has its plan's settings."""
        return True

    def variables_for(self, spec: Mapping[str, Any], given: Mapping[str, Any]) -> Sources:
        return sources_of(spec, given)

    def hosts(self, given: Iterable[Mapping[str, Any]], compared: bool = False) -> list[Host]:
        """With what the inventory says about each. If `compared`, also with its values of the run's settings."""
        hosts, inventory = [], self.inventory
        for host in given:
            if not isinstance(host.get("name"), str):
                raise ClusterError("Each entry of `hosts` needs a name.")
            scope = self.scopes.of(host["name"]) if host["name"] in inventory else {}
            twice = scope.get("gpu_second_reboot")
            known = {
                "node": scope.get("gpu_node_name"),
                "address": scope.get("ansible_host", host["name"] if scope else ""),
                "expected_resources": scope.get("gpu_expected_resources"),
                "second_reboot": None if twice is None else boolean(twice),
                "settings": common_settings(self.sources, scope) if compared else {},
            }
            hosts.append(Host.parse({**known, **host}))
        return hosts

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
        self._connection_made = api.connection
        self._unverified = not api.connection.transport.verify_ssl
        return api

    def start_run(self, wait: float) -> Api:
        """A wrong address fails soon. Once the server has answered, the wait for the lease outlasts an outage."""
        self.connect().get("/version")
        api = self.connect(_OUTAGE_SECONDS)
        self.this_run.start(api, wait, announce)
        return api

    def connect_to_change(self) -> Api:
        """Connects with the run's lease, and retries through an outage of the API server."""
        api = self.connect(_OUTAGE_SECONDS)
        self.this_run.hold_lease(api, 0, announce)
        return api

    def tools_of_run(self) -> Tools:
        """What the run's plan has fixed, with a connection that holds its lease."""
        terms = self.this_run.load(Terms)
        remember_texts(terms.secrets)
        self.use_cluster(terms.settings.cluster)
        return Tools(self.connect_to_change(), terms.settings, self.this_run.folder, announce, terms.pace)

    @property
    def origin(self) -> Origin:
        """The cluster that this task has connected to, or else the one that was asked for, and the user's command."""
        made = self._connection_made
        context, server = (made.context, made.host) if made else (self.access.context, self.access.server)
        return Origin(context, server, str(CommandLine.of_this_run()))

    @property
    def inventory(self) -> set[str]:
        return set(self.task_vars.get("groups", {}).get("all", ()))

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    def say(self, message: str) -> None:
        self._display.display(redact_text(message))

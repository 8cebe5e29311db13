# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads a host and rehearses the operation on it, in one task."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action import ActionBase
from ansible.utils.vars import load_extra_vars

from ..plugin_utils.ansible import rehearsals
from ..plugin_utils.ansible.options import documented_options
from ..plugin_utils.ansible.readings import Reading, Request
from ..plugin_utils.ansible.scopes import Scopes, plain
from ..plugin_utils.ansible.subtasks import Result, Subtasks
from ..plugin_utils.checks.driver_target import module_type_for
from ..plugin_utils.engine.store import Store
from ..plugin_utils.model.facts import Facts
from ..plugin_utils.model.hosts import Host
from ..plugin_utils.operations.migrate.work import components_of

# The workers inherit what is imported here, and each would otherwise import these for itself.
from . import container_runtime, host_turn  # noqa: F401

_ARGUMENTS = documented_options("gpu_reading")
_COMPONENTS = "host_driver_purge_components"
_NOT_BEGUN = "Its task failed before it reached the host: see above."


class ActionModule(ActionBase):
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        self.name = self.task_vars["inventory_hostname"]
        self.store, self.scopes = Store(), Scopes(self, self.task_vars)
        self.host = Subtasks(self, self.task_vars)
        options = self.validate_argument_spec(_ARGUMENTS)[1]
        return {"changed": False, **(self._request(options) if options["state"] == "requested" else self._read())}

    def _request(self, options: dict[str, Any]) -> Result:
        """Every host gets a reading, so that none is judged by that of an earlier playbook."""
        own, skipped = self.scopes.own, self.scopes.skip_nodes
        components = components_of(own.get("gpu_driver_owner") or "operator")
        if _COMPONENTS in load_extra_vars(self._loader):  # the plan refuses it if it says otherwise
            components = own[_COMPONENTS]
        self.store.save(Request, Request(options["operation"], components, options["second_chance"]))
        for name in self.task_vars["ansible_play_batch"]:
            if options["on_hosts"]:
                reading = Reading(error="" if name in skipped else _NOT_BEGUN)
            else:
                reading = Reading(plain(self.task_vars["hostvars"][name]["ansible_facts"].get("nvidia_driver", {})))
            self.store.save(Reading, reading, name)
        return {"skip_nodes": skipped, "host_driver_version": self._asked_version}

    def _read(self) -> Result:
        gc.freeze()  # or each host's worker would walk, and so copy, what the controller holds of all the hosts
        request = self.store.load(Request)
        try:
            found = self._gather(request)["ansible_facts"]
        except AnsibleError as error:
            self.store.save(Reading, Reading(error=str(error)), self.name)
            raise
        facts = plain(found["nvidia_driver"])
        # A host that can't be read is a finding. A rehearsal that breaks is a failure.
        self._task.ignore_errors = self._task.ignore_unreachable = False
        self.store.save(Reading, Reading(facts, rehearsal=plain(self._rehearse(request, facts))), self.name)
        return {"ansible_facts": {**found, "_gpu_boot_id": facts["boot_id"]}, "warnings": self.host.warnings}

    def _gather(self, request: Request) -> Result:
        count_fixes = request.operation == "diagnose"
        try:
            return self.host.module("nvidia_driver_facts", count_fixes=count_fixes)
        except AnsibleConnectionFailure:
            if not request.second_chance:
                raise
        if timeout := int(self.host.variables["gpu_connect_timeout"]):
            self.host.wait_for_host(timeout)
        return self.host.module("nvidia_driver_facts", count_fixes=count_fixes)

    def _rehearse(self, request: Request, facts: Result) -> Result:
        of_operation: dict[str | None, Callable[[], Result]] = {
            None: dict,
            "diagnose": dict,
            "patch": self._rehearse_patch,
            "migrate": lambda: rehearsals.rehearse_purge(self.host, request.components),
            "rollback": lambda: rehearsals.rehearse_restore(self.host),
            "repair": self._rehearse_repair,
            "device_plugin": lambda: self._rehearse_device_plugin(Facts.parse(facts)),
        }
        return of_operation[request.operation]()

    def _rehearse_repair(self) -> Result:
        version = self._asked_version
        if boolean(self.host.variables["gpu_repair_rollback"]):
            return {**rehearsals.rehearse_restore(self.host), "version": version}
        return {**rehearsals.rehearse_repair(self.host, version), "version": version}

    def _rehearse_patch(self) -> Result:
        own = self.scopes.own
        packages = own.get("gpu_patch_packages") or []
        request = {
            "scope": own.get("gpu_patch_scope") or "security",
            "packages": packages if isinstance(packages, list) else str(packages).replace(",", " ").split(),
            "version": self._asked_version,
        }
        return {**rehearsals.rehearse_patch(self.host, request), "request": request}

    def _rehearse_device_plugin(self, facts: Facts) -> Result:
        version = self._asked_version
        toolkit = {**rehearsals.rehearse_toolkit(self.host), "version": version}
        if not version or facts.install_method != "none":
            return toolkit
        driver = rehearsals.rehearse_repair(self.host, version, module_type_for(Host(self.name, facts=facts)))
        return {**toolkit, **driver, "problems": [*toolkit["problems"], *driver["problems"]]}

    @property
    def _asked_version(self) -> str:
        return str(self.scopes.own.get("gpu_host_driver_version") or "").strip()

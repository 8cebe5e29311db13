# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Our variables as each host has them, with what was given at launch laid over the inventory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.template import Templar
from ansible.utils.vars import load_extra_vars

from .variables import known_variables

_SKIP = "gpu_skip_nodes"
_OF_THE_WORKER = ("ansible_search_path", "ansible_loop")  # it adds them to what the variable manager knows


class Scope(Mapping[str, Any]):
    """A host's variables. Each is templated when it is read, so that only a reader fails for one that is undefined."""

    def __init__(self, raw: dict[str, Any], templar: Templar, constants: dict[int, tuple[Any, Any]]) -> None:
        self._raw, self._constants = raw, constants
        self._templated: dict[str, Any] = {}
        self._templar = templar.copy_with_new_env(available_variables=raw)

    def __getitem__(self, name: str) -> Any:
        raw = self._raw[name]
        if id(raw) in self._constants:
            return self._constants[id(raw)][1]
        if name not in self._templated:
            self._templated[name] = plain(self._templar.template(raw))
            if not self._templar.is_template(raw):  # most are defaults, and the same for a thousand hosts
                self._constants[id(raw)] = raw, self._templated[name]
        return self._templated[name]

    def __contains__(self, name: object) -> bool:
        return name in self._raw

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)


class Scopes:
    """An extra variable beats every other, but a survey's blank is no answer, and a skip list only adds."""

    def __init__(self, action: ActionBase, task_vars: Mapping[str, Any]) -> None:
        self._action, self._task_vars = action, task_vars
        self._extra = load_extra_vars(action._loader)
        self._scopes: dict[str, Scope] = {}
        self._constants: dict[int, tuple[Any, Any]] = {}

    @property
    def own(self) -> Scope:
        return self.of(self._task_vars["inventory_hostname"])

    @property
    def skip_nodes(self) -> list[str]:
        listed = self.own.get(_SKIP) or []
        return " ".join(map(str, listed if isinstance(listed, list) else [listed])).replace(",", " ").split()

    def of(self, host: str) -> Scope:
        if host not in self._scopes:
            task, manager = self._action._task, self._action._task.get_variable_manager()
            with self._without_launch_values():
                raw = manager.get_vars(task.get_play(), manager._inventory.get_host(host), task)
            loop = (self._task_vars.get(f"ansible_{part}_var", "") for part in ("loop", "index"))
            raw |= {name: self._task_vars[name] for name in (*_OF_THE_WORKER, *loop) if name in self._task_vars}
            if self._launch.get(_SKIP) not in ("", None):
                raw[_SKIP] = [*self._entries(raw, raw.get(_SKIP)), *self._entries(raw, self._launch[_SKIP])]
            self._scopes[host] = Scope(raw, self._action._templar, self._constants)
        return self._scopes[host]

    @cached_property
    def _launch(self) -> dict[str, Any]:
        """The extra variables that leave room for the inventory's. An empty switch or number is an error."""
        texts = {name for name, option in known_variables().items() if option["type"] not in ("bool", "int")}
        given = {name: self._extra[name] for name in texts - {"gpu_hosts"} if name in self._extra}
        blank = {name for name, value in given.items() if value is None or not str(value).strip()}
        return {name: given[name] for name in given if name == _SKIP or (name in blank and name.startswith("gpu_"))}

    @contextlib.contextmanager
    def _without_launch_values(self) -> Iterator[None]:
        """Ansible has no other way to say what an extra variable hides. The change is this worker's alone."""
        for name in self._launch:
            del self._extra[name]
        try:
            yield
        finally:
            self._extra.update(self._launch)

    def _entries(self, raw: dict[str, Any], given: Any) -> list[Any]:
        value = Scope({**raw, "_": given}, self._action._templar, {})["_"]
        return value if isinstance(value, list) else [] if value in ("", None) else [value]


def plain(value: Any) -> Any:
    """Ansible's tagged values as the built-in types that YAML and JSON writers know."""
    if isinstance(value, dict):
        return {plain(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(entry) for entry in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str(value))

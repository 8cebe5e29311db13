# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Gives each task on a host the guards of that host's turn, in our playbooks and in the user's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure
from ansible.playbook.block import Block
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import action_loader

from ...module_utils._host.turn import VARIABLE
from ..engine.host_turn import HostTurn, OwnRun
from ..engine.store import Store
from .progress import signs_of_life, step_of


@contextlib.contextmanager
def in_turn(action: ActionBase, task_vars: dict[str, Any] | None, disrupts: bool) -> Iterator[str]:
    """Yields the turn's token, which the host checks too. Outside a turn that is empty, and nothing is added.

    Before a task that `disrupts`, the Node must still be ours, cordoned and empty.
    """
    turn = Store().find(HostTurn, (task_vars or {}).get("inventory_hostname", ""))
    if turn is None or not turn.token:
        yield ""
        return
    if disrupts and turn.out and not action._task.check_mode:
        run_action(action, "gpu_run", {"state": "still-drained"}, task_vars)
    action._task.environment = [*(action._task.environment or ()), {VARIABLE: turn.token}]
    step = step_of((task_vars or {})["inventory_hostname"], action._task.get_name())
    try:
        with signs_of_life(step, at_once=disrupts and turn.out and not action._task.check_mode):
            yield turn.token
    except AnsibleConnectionFailure as error:
        # Ansible runs no `rescue` for an unreachable host, and with its last host it ends before the report.
        raise AnsibleActionFail(f"The host became unreachable: {error.message}") from None


def run_action(action: ActionBase, name: str, arguments: Mapping[str, Any], task_vars: dict[str, Any] | None) -> None:
    """Runs another of our actions within this task."""
    task = action._task.copy()
    task.args = dict(arguments)
    parts = (task, action._connection, action._play_context, action._loader, action._templar, None)
    _require_success(action_loader.get(f"gpuops.nvidia.{name}", *parts).run(task_vars=task_vars))


def run_module(
    action: ActionBase, name: str, arguments: Mapping[str, Any], task_vars: dict[str, Any]
) -> dict[str, Any]:
    """Runs one of our host modules within this task, and returns its result."""
    with in_turn(action, task_vars, disrupts=False):
        result = action._execute_module(f"gpuops.nvidia.{name}", dict(arguments), task_vars=task_vars)
        action._remove_tmp_path(action._connection._shell.tmpdir)
    _require_success(result)
    return result


def role_settings(action: ActionBase, host: str) -> dict[str, Any]:
    """What the role host_driver_purge has to follow on this host. Nothing, if it is used alone."""
    store = Store()
    turn, own = store.find(HostTurn, host), store.find(OwnRun)
    if turn and turn.out and ("purges" not in turn.settings or turn.phase == "drained"):
        return dict(turn.settings)
    if turn and turn.phase in ("cleaned", "handed-over"):
        return {**turn.settings, "purges": False}
    if own and own.refused:
        raise AnsibleActionFail("The migration's plan was refused, so no host is changed.")
    # Tags or --start-at-task can reach the role without the steps before it.
    early = _migrates(action._task.get_play().tasks) if own is None else host in own.due and (not turn or turn.token)
    if early:
        raise AnsibleActionFail(f"{host} isn't drained. This role follows gpu_operator_migrate with `phase: drained`.")
    return {"purges": False} if own else {}


def _migrates(tasks: Iterable[Any]) -> bool:
    return any(
        _migrates(task.block) if isinstance(task, Block) else task.action.endswith("gpu_operator_migrate")
        for task in tasks
    )


def _require_success(result: Mapping[str, Any]) -> None:
    if result.get("failed"):
        raise AnsibleActionFail(f"{result.get('msg', '')} {result.get('module_stderr', '')}".strip())

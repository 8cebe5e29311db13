# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Ends one boot of a host and waits for the next."""

from __future__ import annotations

import contextlib
import re
import shlex
import signal
import time
from collections.abc import Iterator
from typing import Any

from ansible.errors import AnsibleActionFail, AnsibleError
from ansible.plugins.action import ActionBase

from ..module_utils._host import turn
from ..plugin_utils.ansible.in_turn import in_turn

_ARGUMENTS = {"boot_id": {"type": "str", "required": True}, "timeout": {"type": "int", "default": 3600}}
_READ_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
_BOOT_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_POLL_SECONDS = 0.5
_REPEAT_SECONDS = 30
_APT_SECONDS = 600
_HANG_SECONDS = 120
_APT_AT_WORK = 75
_TURN_LOST = 77


def _script(old: str, token: str) -> str:
    """A command that ends the boot `old`, unless dpkg is at work or the turn `token` is over."""
    lines = [
        f'[ "$({_READ_BOOT_ID})" = {old} ] || exit 0',
        f'[ "$(cat {turn.TOKEN})" = {shlex.quote(token)} ] || exit {_TURN_LOST}' if token else ":",
        f"! timeout 20 lslocks -n --raw --output PATH | grep -q ^/var/lib/dpkg/lock || exit {_APT_AT_WORK}",
        "systemctl reboot || systemctl is-system-running | grep -q stopping",
    ]
    return shlex.join([*(["flock", turn.LOCK] if token else []), "sh", "-c", "\n".join(lines)])


@contextlib.contextmanager
def _interrupted_after(seconds: int) -> Iterator[None]:
    """Ends a connection that hangs. A task with a `timeout` of its own has the process's one alarm already."""

    def interrupt(*_signal: object) -> None:
        raise AnsibleActionFail("the connection hangs")

    if signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    signal.signal(signal.SIGALRM, interrupt)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


class ActionModule(ActionBase):
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _checked, arguments = self.validate_argument_spec(_ARGUMENTS)
        old, timeout = arguments["boot_id"], arguments["timeout"]
        if not _BOOT_ID.fullmatch(old):
            raise AnsibleActionFail(f"{old!r} is not a boot ID.")
        if self._connection.transport == "local":
            raise AnsibleActionFail("This host is the controller itself. Reboot it, then run the same command again.")
        if self._task.check_mode:
            return {"changed": True}

        with in_turn(self, task_vars, disrupts=True) as token, _interrupted_after(timeout + _HANG_SECONDS):
            return self._reboot(_script(old, token), old, timeout)

    def _reboot(self, script: str, old: str, timeout: int) -> dict[str, Any]:
        start = time.monotonic()
        accepted = self._request(script, start + min(timeout, _APT_SECONDS))
        asked = time.monotonic()
        last = "it was never asked"
        while time.monotonic() - start < timeout:
            time.sleep(_POLL_SECONDS)
            current, last = self._read_boot_id()
            if current and current != old:
                return {"changed": True, "boot_id": current, "elapsed": round(time.monotonic() - start, 1)}
            if current and not accepted and time.monotonic() - asked > _REPEAT_SECONDS:
                asked, accepted = time.monotonic(), self._request(script, start + timeout)
        raise AnsibleActionFail(
            f"The host did not come back within {timeout} seconds of its reboot: {last}. Look at its console. "
            "Once it is up, run the same command again; it continues from here."
        )

    def _request(self, script: str, deadline: float) -> bool:
        """Whether the host confirmed. A dropped connection may mean that it is going down, or that it never heard."""
        while True:
            try:
                result = self._low_level_execute_command(script)
            except AnsibleError:
                return False
            if result["rc"] != _APT_AT_WORK:
                break
            if time.monotonic() > deadline:
                raise AnsibleActionFail("apt is still at work, so the host wasn't rebooted. Let it finish.")
            time.sleep(_POLL_SECONDS)
        if result["rc"] == _TURN_LOST:
            raise AnsibleActionFail(turn.LOST)
        if result["rc"] in (1, 126, 127):
            raise AnsibleActionFail(f"The host refused to reboot: {(result['stderr'] + result['stdout']).strip()}")
        return bool(result["rc"] == 0)

    def _read_boot_id(self) -> tuple[str | None, str]:
        """The boot ID if the host answers, and what to tell the user if this was the last try."""
        # A shared connection to a host that has gone down would hang.
        with contextlib.suppress(AnsibleError):
            self._connection.reset()
        try:
            result = self._low_level_execute_command(_READ_BOOT_ID)
        except AnsibleError as error:
            return None, str(error).strip()
        found = _BOOT_ID.search(result["stdout"])
        return (found[0], "it still runs the old boot") if found else (None, result["stderr"].strip())

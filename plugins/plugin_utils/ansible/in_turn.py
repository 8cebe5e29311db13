# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Makes a lost connection in a node's turn an ordinary failure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

from ...module_utils._host.turn import VARIABLE


def turn_token(action: ActionBase) -> str:
    """The token of the turn that the task belongs to. Empty outside a turn."""
    environment: dict[str, str] = {}
    action._compute_environment_string(raw_environment_out=environment)
    return environment.get(VARIABLE, "")


@contextlib.contextmanager
def failing_if_unreachable(action: ActionBase) -> Iterator[None]:
    """Ansible runs no `rescue` for an unreachable host, and with its last host it ends before the report."""
    try:
        yield
    except AnsibleConnectionFailure as error:
        if not turn_token(action):
            raise
        raise AnsibleActionFail(f"The host became unreachable: {error.message}") from None

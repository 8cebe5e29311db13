# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Commands that must not be cut short when the connection drops."""

from __future__ import annotations

from typing import Mapping, Sequence

from ..locks import LONGEST_STEP
from ..system import HostError, Result, System
from .journal import COMMAND_LOCK, FOLDER, make_private_folder

LOG = f"{FOLDER}/last-command.log"
_ENVIRONMENT = {
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
    "APT_LISTBUGS_FRONTEND": "none",
    "NEEDRESTART_SUSPEND": "1",
}
_TO_LOG = 'log=$1; shift; PATH=$PATH:/usr/sbin:/sbin; umask 022; exec "$@" </dev/null >"$log" 2>&1'


def attempt(system: System, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Result:
    """Run in a session of its own, with no pipe to this process, holding the command lock."""
    make_private_folder(system, FOLDER)
    wrapper = ["setsid", "--fork", "--wait", "flock", "--close", COMMAND_LOCK, "sh", "-c", _TO_LOG, "sh", LOG]
    result = system.run([*wrapper, *argv], LONGEST_STEP, {**_ENVIRONMENT, **(env or {})})
    return Result(result.rc, system.read_tail(LOG, 3000) or "", result.stderr)


def run(system: System, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
    result = attempt(system, argv, env)
    if not result.ok:
        raise HostError(
            f"{argv[0]} failed. Remove the cause and run the same command again; it continues from here. "
            f"The end of {LOG}:\n{result.output}"
        )

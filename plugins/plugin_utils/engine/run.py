# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""This run of ansible-playbook: its lease on the cluster, and what its workers tell each other.

Nothing here is needed to resume. It lives in Ansible's temporary folder, and goes with it.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible import constants

from ..kube.access import Access
from ..kube.api import Api
from ..kube.errors import ApiError, ClusterError
from ..state import lease
from ..state.record import RecordError
from .turn_taking import forget_stale_turns

_RENEW_SECONDS = 3


class Run:
    def __init__(self) -> None:
        self.folder = Path(constants.DEFAULT_LOCAL_TMP, "gpuops")
        for name in ("outcomes", "under-way"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self.identity = f"{socket.gethostname()}/{self.folder.parent.name}"
        self._held = self.folder / "lease-held"

    def start(self, api: Api, timeout: float, say: Callable[[str], None]) -> None:
        """One ansible-playbook may run several of our playbooks, and each starts afresh."""
        for leftover in (*self.folder.glob("outcomes/*"), *self.folder.glob("under-way/*"), self.folder / "failed"):
            leftover.unlink(missing_ok=True)
        self.hold_lease(api, timeout, say)
        try:
            forget_stale_turns(api)
        except (RecordError, ApiError) as error:
            # The plan reports an unreadable record or a missing right, together with every other problem.
            if isinstance(error, ApiError) and error.status != 403:
                raise

    def hold_lease(self, api: Api, timeout: float, say: Callable[[str], None]) -> None:
        """Takes the lease, or makes sure that it is still ours. From here on, so does each write through `api`."""
        api.before_write = lambda path: None if path.startswith(lease.FOLDER) else self._require_lease(api)
        with open(self.folder / "lease-lock", "w") as among_workers:
            fcntl.flock(among_workers, fcntl.LOCK_EX)
            if not self._held.exists():
                lease.acquire(api, self.identity, timeout, lambda other: say(f"Waiting for the run {other} to end."))
                self._held.touch()
                _keep_renewing(api.access, self.identity, _playbook_pid())
                return
        self._require_lease(api)

    def _require_lease(self, api: Api) -> None:
        other = lease.holder(api)
        if other != self.identity:
            raise ClusterError(f"This run lost its lease (now: {other or 'nobody'}) and stops. Run it again.")

    def release_lease(self, api: Api) -> None:
        if self._held.exists():
            lease.release(api, self.identity)
            self._held.unlink()

    def note(self, node: str, **outcome: Any) -> None:
        draft = self.folder / f"outcome-{os.getpid()}"
        draft.write_text(json.dumps({**self.outcome(node), **outcome}))
        draft.replace(self._outcome_file(node))
        if outcome.get("status", "interrupted") != "interrupted":
            self._under_way_file(node).unlink(missing_ok=True)
        if outcome.get("error"):
            (self.folder / "failed").write_text(node)

    def admit(self, node: str, host: str) -> None:
        """Until another outcome is noted, the node counts as interrupted."""
        self._under_way_file(node).write_text(host)
        self.note(node, status="interrupted", reason="")

    def failed_node(self, at_work: Collection[str] = ()) -> str:
        """Ansible drops an unreachable host without running its `rescue`, so that shows only by its absence."""
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / "failed").read_text()
        for marker in (self.folder / "under-way").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if (host := marker.read_text()) and host not in at_work:
                    return host
        return ""

    def _under_way_file(self, node: str) -> Path:
        return self.folder / "under-way" / quote(node, safe="")

    def outcome(self, node: str) -> dict[str, Any]:
        path = self._outcome_file(node)
        return json.loads(path.read_text()) if path.exists() else {}

    def _outcome_file(self, node: str) -> Path:
        return self.folder / "outcomes" / quote(node, safe="")


def end_with_the_run() -> None:
    """Ansible's workers outlive a killed ansible-playbook. One that went on would work beside the next run."""
    playbook = _playbook_pid()

    def watch() -> None:
        while _is_alive(playbook):
            time.sleep(0.2)
        os._exit(1)

    if not _is_alive(playbook):
        os._exit(1)
    threading.Thread(target=watch, daemon=True).start()


def _playbook_pid() -> int:
    """As noted when the worker was forked. By now its parent may be init, which never ends."""
    return (multiprocessing.parent_process() or multiprocessing.current_process()).pid or os.getpid()


def _keep_renewing(access: Access, identity: str, playbook: int) -> None:
    """A purge or a reboot runs no task of ours for minutes, so the renewals need a process of their own."""
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            null = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(null, stream)
            os.closerange(3, 65536)
            _renew_while_alive(Api(access, retry_seconds=0), identity, playbook)
    finally:
        os._exit(0)


def _renew_while_alive(api: Api, identity: str, playbook: int) -> None:
    while True:
        time.sleep(_RENEW_SECONDS)
        if not _is_alive(playbook):
            time.sleep(1)  # for its workers to notice, too
            lease.release(api, identity)
            return
        with contextlib.suppress(ClusterError):
            if not lease.renew(api, identity):
                return


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return True

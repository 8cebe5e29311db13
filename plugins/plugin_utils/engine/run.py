# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One run: its lease, its queue and its outcomes."""

from __future__ import annotations

import contextlib
import fcntl
import multiprocessing
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..kube.api import Api
from ..kube.errors import ApiError, ClusterError
from ..state import lease
from ..state.record import RecordError
from .outcome import Outcome
from .queue import Queue
from .store import Store
from .turn_taking import forget_stale_turns, release_untouched

_RENEW_SECONDS = 3


class Run(Store):
    def __init__(self) -> None:
        super().__init__()
        self.identity = f"{socket.gethostname()}/{self.folder.parent.name}"
        self._held = self.folder / "lease-held"

    def start(self, api: Api, timeout: float, say: Callable[[str], None]) -> None:
        """Takes the lease, after any other run has ended, and clears away the turns of Nodes that are gone."""
        self.hold_lease(api, timeout, say)
        try:
            forget_stale_turns(api)
        except (RecordError, ApiError) as error:
            # The plan reports an unreadable record or a missing right, together with every other problem.
            if isinstance(error, ApiError) and error.status != 403:
                raise

    def hold_lease(self, api: Api, timeout: float, say: Callable[[str], None]) -> None:
        """Takes the lease, or makes sure that it is still ours. From here on, so does each write through `api`."""
        _guard_writes(api, self.identity)
        with self._locked("lease"):
            if not self._held.exists():
                lease.acquire(api, self.identity, timeout, lambda other: say(f"Waiting for the run {other} to end."))
                self._held.touch()
                _keep_renewing(Api(api.access, retry_seconds=0), self.identity, _playbook_pid())
                return
        _require_lease(api, self.identity)

    @property
    def has_lease(self) -> bool:
        return self._held.exists()

    def release_lease(self, connect: Callable[[], Api]) -> None:
        if self._held.exists():
            lease.release(connect(), self.identity)
            self._held.unlink()

    def note(self, node: str, outcome: Outcome) -> None:
        self.save(Outcome, outcome.after(self.find(Outcome, node)), node)

    @contextlib.contextmanager
    def queue(self) -> Iterator[Queue]:
        """The queue, for one worker at a time. Its changes are kept."""
        with self._locked("queue"):
            queue = self.load(Queue)
            before = pickle.dumps(queue)
            yield queue
            if pickle.dumps(queue) != before:
                self.save(Queue, queue)

    def queue_version(self) -> tuple[int, int]:
        status = self._file(Queue).stat()
        return status.st_ino, status.st_mtime_ns

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with open(self.folder / f"{name}-lock", "w") as among_workers:
            fcntl.flock(among_workers, fcntl.LOCK_EX)
            yield


def _guard_writes(api: Api, identity: str) -> None:
    api.before_write = lambda path: None if path.startswith(lease.FOLDER) else _require_lease(api, identity)


def _require_lease(api: Api, identity: str) -> None:
    other = lease.holder(api)
    if other != identity:
        raise ClusterError(f"This run lost its lease (now: {other or 'nobody'}) and stops. Run it again.")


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


def _keep_renewing(api: Api, identity: str, playbook: int) -> None:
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
            _renew_while_alive(api, identity, playbook)
    finally:
        os._exit(0)


def _renew_while_alive(api: Api, identity: str, playbook: int) -> None:
    started = int(time.time())
    _guard_writes(api, identity)
    while True:
        time.sleep(_RENEW_SECONDS)
        if not _is_alive(playbook):
            time.sleep(1)  # for its workers to notice, too
            with contextlib.suppress(ClusterError):
                release_untouched(api, started)  # as after Ctrl-C in the wait for jobs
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

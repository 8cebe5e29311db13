# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The one seam between node code and the machine: its files and its commands."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import stat
import tempfile
import threading
from dataclasses import dataclass
from typing import Any, BinaryIO, Iterator, Mapping, Sequence

from .redaction import redact_text

MIB = 1024 * 1024
CONFIG_LIMIT = 4 * MIB
NOT_FOUND = 127  # as a shell reports a missing command

_MAX_LINKS = 40
_C_LOCALE = {"LC_ALL": "C", "LANG": "C", "LANGUAGE": "C"}
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


class HostError(Exception):
    """A fault on the node, worded for the user."""

    go_back = False  # the host's change has failed so early that taking it back costs nothing

    def __str__(self) -> str:
        return redact_text(super().__str__())  # it may quote a command's output


@dataclass(frozen=True)
class Result:
    """How a command ended. `rc` is None if it was cut off."""

    rc: int | None
    stdout: str = ""
    stderr: str = ""

    @property
    def ok(self) -> bool:
        return self.rc == 0

    @property
    def timed_out(self) -> bool:
        return self.rc is None

    @property
    def output(self) -> str:
        return "\n".join(part.strip() for part in (self.stdout, self.stderr) if part.strip())


class System:
    """A machine, or a copy of its files under `root`. All paths are as the machine itself sees them."""

    def __init__(self, module: Any = None, root: str = "/") -> None:
        self._module = module
        self.root = os.path.realpath(root)

    @property
    def live(self) -> bool:
        """Whether commands can run."""
        return self.root == "/" and self._module is not None

    def resolve(self, path: str) -> str:
        """`path` without symbolic links. Neither an absolute link nor `..` leads out of the root."""
        if self.root == "/":
            return os.path.realpath(path)
        done: list[str] = []
        todo = path.split("/")[::-1]
        links = 0
        while todo:
            part = todo.pop()
            if part == "..":
                del done[-1:]
            elif part not in ("", "."):
                here = os.path.join(self.root, *done, part)
                if not os.path.islink(here):
                    done.append(part)
                    continue
                links += 1
                if links > _MAX_LINKS:
                    return os.devnull + "/link-loop"  # names nothing, like any loop
                target = os.readlink(here)
                if target.startswith("/"):
                    done = []
                todo.extend(target.split("/")[::-1])
        return "/" + "/".join(done)

    def path(self, path: str, follow: bool = True) -> str:
        """Where this process finds `path`. Without `follow`, a final symbolic link stands for itself."""
        if self.root == "/":
            return path
        if follow:
            return self.root + self.resolve(path)
        folder, name = os.path.split(path)
        return os.path.join(self.path(folder), name)

    def exists(self, path: str) -> bool:
        return os.path.exists(self.path(path))

    def is_dir(self, path: str) -> bool:
        return os.path.isdir(self.path(path))

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.path(path))

    def stat(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(self.path(path))
        except OSError:
            return None

    def readlink(self, path: str) -> str | None:
        try:
            return os.readlink(self.path(path, follow=False))
        except OSError:
            return None

    def listdir(self, path: str) -> list[str]:
        """Sorted names; none if the folder can't be listed."""
        try:
            return sorted(os.listdir(self.path(path)))
        except OSError:
            return []

    def glob(self, pattern: str) -> list[str]:
        """The sorted paths that match an absolute shell pattern."""
        found = [""]
        for part in filter(None, pattern.split("/")):
            if any(sign in part for sign in "*?["):
                found = [f"{at}/{name}" for at in found for name in _matching(self.listdir(at or "/"), part)]
            else:
                found = [f"{at}/{part}" for at in found]
        return [path for path in found if os.path.lexists(self.path(path, follow=False))]

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[BinaryIO | None]:
        """A regular file for reading, or None if there is none. One that can't be read raises HostError."""
        if not self.is_file(path):  # opening a pipe would block
            yield None
            return
        try:
            with open(self.path(path), "rb") as file:
                yield file
        except OSError as error:
            raise HostError(f"Cannot read {path}: {error.strerror or error}") from error

    def read_bytes(self, path: str, limit: int = CONFIG_LIMIT) -> bytes | None:
        """The whole file, or None if there is none. Never a part: a larger file raises HostError."""
        with self.open(path) as file:
            if file is None:
                return None
            data = b""
            while len(data) <= limit:
                chunk = file.read(min(limit + 1, 8 * MIB))
                if not chunk:
                    return data
                data += chunk
        raise HostError(f"{path} is larger than the limit of {limit} bytes")

    def read_text(self, path: str, limit: int = CONFIG_LIMIT) -> str | None:
        data = self.read_bytes(path, limit)
        return None if data is None else data.decode("utf-8", "replace")

    def read_value(self, path: str) -> str | None:
        """A short value as in /proc and /sys, stripped; None if it is missing, empty or unreadable."""
        try:
            return (self.read_text(path, 65536) or "").strip() or None
        except HostError:
            return None

    def read_tail(self, path: str, limit: int) -> str | None:
        """The whole lines within the last `limit` bytes of a log."""
        with self.open(path) as file:
            if file is None:
                return None
            start = max(0, os.fstat(file.fileno()).st_size - limit)
            file.seek(start)
            data = file.read(limit)
        return (data.partition(b"\n")[2] if start else data).decode("utf-8", "replace")

    def write_atomic(self, path: str, content: str | bytes, mode: int | None = None) -> None:
        """Replace a file in one step that survives a power cut. It keeps its owner, and its mode unless given."""
        target = self.root.rstrip("/") + self.resolve(path)
        folder = os.path.dirname(target)
        old = self.stat(path)
        if mode is None:
            mode = stat.S_IMODE(old.st_mode) if old else 0o644
        temporary = None
        try:
            os.makedirs(folder, mode=0o755, exist_ok=True)
            # apt and other readers of drop-in folders pass over such a name in silence.
            descriptor, temporary = tempfile.mkstemp(dir=folder, prefix=".gpuops-", suffix="~")
            with os.fdopen(descriptor, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                if old:
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, mode)
                os.fsync(descriptor)
            os.replace(temporary, target)
            _sync_folder(folder)
        except OSError as error:
            if temporary:
                with contextlib.suppress(OSError):
                    os.unlink(temporary)
            raise HostError(f"Cannot write {path}: {error.strerror or error}") from error

    def remove(self, path: str) -> bool:
        """Delete a file or link, and say whether there was one."""
        try:
            os.unlink(self.path(path, follow=False))
        except FileNotFoundError:
            return False
        except OSError as error:
            raise HostError(f"Cannot remove {path}: {error.strerror or error}") from error
        return True

    def which(self, name: str) -> str | None:
        """The path of a program, also in the sbin folders that sudo may leave out of PATH."""
        own = os.environ.get("PATH", "").split(":") if self.root == "/" else []
        paths = [name] if "/" in name else [f"{at}/{name}" for at in (*own, *_SYSTEM_PATH) if at.startswith("/")]
        return next((path for path in paths if self.is_file(path) and os.access(self.path(path), os.X_OK)), None)

    def run(
        self, argv: Sequence[str], timeout: float = 60, env: Mapping[str, str] | None = None, data: str | None = None
    ) -> Result:
        """Run a command in the C locale. A missing program gives NOT_FOUND.

        A process that is stuck in the GPU driver ignores SIGKILL, so a thread that can be left behind waits for it.
        """
        if not self.live:
            raise HostError(f"Cannot run {argv[0]}: {self.root} is read from its files only")
        program = self.which(argv[0])
        if program is None:
            return Result(NOT_FOUND, stderr=f"{argv[0]}: command not found")
        processes: list[Any] = []
        results: list[Result] = []

        def wait() -> None:
            try:
                rc, stdout, stderr = self._module.run_command(
                    [program, *argv[1:]],
                    data=data,
                    binary_data=True,
                    environ_update={**_C_LOCALE, **(env or {})},
                    expand_user_and_vars=False,
                    errors="replace",
                    before_communicate_callback=processes.append,
                    handle_exceptions=False,
                )
                results.append(Result(rc, stdout, stderr))
            except OSError as error:
                results.append(Result(NOT_FOUND, stderr=f"{argv[0]}: {error.strerror or error}"))

        waiter = threading.Thread(target=wait, daemon=True)
        waiter.start()
        waiter.join(timeout)
        if results:
            return results[0]
        for process in processes:
            with contextlib.suppress(OSError):
                process.kill()
        return Result(None, stderr=f"{argv[0]} gave no answer within {timeout:g} seconds")

    def check(self, argv: Sequence[str], timeout: float = 60, env: Mapping[str, str] | None = None) -> str:
        """The output of a command that must succeed."""
        result = self.run(argv, timeout, env)
        if not result.ok:
            raise HostError(f"`{' '.join(argv)}` failed: {result.output[-2000:] or f'exit status {result.rc}'}")
        return result.stdout


def _matching(names: list[str], pattern: str) -> list[str]:
    # fnmatch compiles each pattern, which costs far more than ruling names out by their start.
    start = re.split(r"[*?\[]", pattern)[0]
    return [name for name in names if name.startswith(start) and fnmatch.fnmatchcase(name, pattern)]


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

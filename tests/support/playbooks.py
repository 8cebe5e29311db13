"""Runs the collection's playbooks against the lab as a user would, each time on a controller that remembers nothing."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import lab

ROOT = Path(__file__).parents[2]
TIMEOUT = 900
RELEASED = "8e0eaa62dc5358031ed04a09e01d1e55ed8b3865"  # format 1


@dataclass(frozen=True)
class Result:
    code: int
    output: str
    reports: dict

    @property
    def changed(self):
        return sum(map(int, re.findall(r": ok=\d+ +changed=(\d+)", self.output)))

    def statuses(self, report):
        return {row["node"]: row["status"] for row in self.reports[report]["nodes"]}

    def findings(self, report):
        return {finding["id"] for finding in self.reports[report]["findings"]}

    def errors(self, report):
        return {finding["id"] for finding in self.reports[report]["findings"] if finding["severity"] == "error"}


def _file_locks():
    """Each process that has a lock file open, and that file."""
    for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if (target := os.readlink(descriptor)).endswith(".lock"):
                yield int(descriptor.parts[2]), target


class Playbook:
    """One that is running."""

    def __init__(self, name, *arguments, environment=None, inventory=None, **variables):
        self._folder = tempfile.TemporaryDirectory(prefix="controller-")
        self.folder = Path(self._folder.name)
        self._log = self.folder / "output"
        command = [Path(sys.executable).parent / "ansible-playbook", "--inventory", inventory or lab.Lab.inventory]
        settings = {
            "ANSIBLE_CONFIG": str(ROOT / "ansible.cfg"),
            "ANSIBLE_COLLECTIONS_PATH": str(ROOT / ".venv/collections"),
            "ANSIBLE_HOME": str(self.folder / "home"),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.folder / "ssh"),
            "ANSIBLE_NOCOLOR": "1",
        }
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [
                    *command,
                    name if isinstance(name, Path) else f"gpuops.nvidia.{name}",
                    "--extra-vars",
                    json.dumps(variables),
                    *arguments,
                ],
                cwd=self.folder,
                env={**os.environ, **settings, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    @property
    def running(self):
        return self._process.poll() is None

    def interrupt(self):
        """Ctrl-C."""
        self._process.send_signal(signal.SIGINT)

    def wait_until(self, condition, what, timeout=300):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self._process.poll() is None, f"The playbook ended before {what}:\n{self.output}"
            assert time.monotonic() < deadline, f"Waited {timeout} s for {what}:\n{self.output}"
            time.sleep(0.05)  # some phases last a fraction of a second

    def kill(self):
        """As if the controller had lost power: every process of the run goes at once, and none tidies up."""
        self._process.kill()  # first, so that it forks no more
        self._signal(signal.SIGKILL)
        self._process.wait()

    def freeze(self):
        """As if the controller had been suspended."""
        self._process.send_signal(signal.SIGSTOP)
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def let_host_steps_end(self):
        """A module goes on while its controller is frozen. On a simulated host it runs in the frozen worker."""
        while holders := {pid for pid, locked in _file_locks() if "/hosts/" in locked} & set(self._pids()):
            for number in (signal.SIGCONT, signal.SIGSTOP):
                for pid in holders:
                    with contextlib.suppress(OSError):
                        os.kill(pid, number)
                time.sleep(0.02)

    def _signal(self, number):
        for pid in self._pids():
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def _pids(self):
        home = f"ANSIBLE_HOME={self.folder}/home".encode()
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if home in environment.read_bytes():
                    yield int(environment.parent.name)

    def result(self, succeeds=True, timeout=TIMEOUT):
        try:
            code = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"The playbook didn't end:\n{self.output}") from None
        reports = {path.stem: json.loads(path.read_text()) for path in self.folder.glob("reports/*.json")}
        print(self.output)  # pytest shows it when the test fails
        assert succeeds is None or (code == 0) == succeeds, f"exit code {code}:\n{self.output[-3000:]}"
        return Result(code, self.output, reports)


def play(name, *arguments, succeeds=True, **options):
    """Keyword arguments are extra variables, but for `environment` and `inventory`."""
    return Playbook(name, *arguments, **options).result(succeeds)

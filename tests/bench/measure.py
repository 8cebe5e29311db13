"""Timing whole commands, and the table of results."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.playbooks import ROOT

TOOLS = Path(sys.executable).parent


@dataclass(frozen=True)
class Line:
    what: str
    ours: float
    theirs: float
    unit: str
    target: float  # the highest ratio that holds

    @property
    def holds(self):
        return self.ours / self.theirs <= self.target


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak of the largest process
    cpu_seconds: float = 0  # user and system, with the processes that it has waited for


def table(lines):
    def amount(value, unit):
        return f"{value:,.{2 if unit == 's' else 0}f} {unit}"

    rows = [("What", "Measured", "Against", "Ratio", "Target", "Verdict")]
    for line in lines:
        sides = (amount(line.ours, line.unit), amount(line.theirs, line.unit))
        ratios = (f"{line.ours / line.theirs:.2f}", f"{line.target:.3g}")
        rows.append((line.what, *sides, *ratios, "holds" if line.holds else "MISSED"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def say(message):
    print(f"bench: {message}", file=sys.stderr, flush=True)


def run(command, folder, codes=(0,), environment=None):
    """Ansible gets the repository's settings, and shares its SSH connections among the runs in one folder."""
    settings = {
        "ANSIBLE_CONFIG": str(ROOT / "ansible.cfg"),
        "ANSIBLE_COLLECTIONS_PATH": str(ROOT / ".venv/collections"),
        "ANSIBLE_HOME": str(folder / "home"),
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder / "ssh"),
        **(environment or {}),
    }
    with tempfile.TemporaryFile() as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env={**os.environ, **settings}, **streams)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in codes:
            output.seek(max(0, output.tell() - 3000))
            raise RuntimeError(
                f"{command[0]} ended with {process.returncode}:\n{output.read().decode(errors='replace')}"
            )
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def in_turn(rounds, **sides):
    """Each side's median times and highest memory. They alternate, so that a busy spell falls on all of them."""
    costs = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            costs[name].append(side())
    for name, samples in costs.items():
        say(f"{name}: {', '.join(f'{cost.seconds:.2f}' for cost in samples)} s")
    return {
        name: Cost(
            statistics.median(cost.seconds for cost in samples),
            max(cost.megabytes for cost in samples),
            statistics.median(cost.cpu_seconds for cost in samples),
        )
        for name, samples in costs.items()
    }

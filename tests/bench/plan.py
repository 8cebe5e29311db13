"""The controller's cost of `plan`: against the released commit, and as the hosts become more."""

import json
import subprocess
from functools import partial
from pathlib import Path

from bench.measure import TOOLS, Line, in_turn, run, say
from bench.standalone_fleet import PACKAGES, StandaloneFleet
from support.playbooks import RELEASED, ROOT
from support.simulated_host import CONFIG

SMALL, LARGE = 300, 1000
ROUNDS = 3


def measure(folder, _fleets):
    released = _export(RELEASED, folder / "released")
    with StandaloneFleet(folder / "few") as few, StandaloneFleet(folder / "many") as many:
        few.grow_to(1)
        _plan(few, **released), _plan(few)  # so that neither side compiles its code while it is measured
        few.grow_to(SMALL)
        theirs = _plan(few, **released)
        many.grow_to(LARGE)
        small, large = in_turn(ROUNDS, small=partial(_plan, few), large=partial(_plan, many)).values()
    yield Line(f"plan on {SMALL} hosts, CPU / the released commit", small.cpu_seconds, theirs.cpu_seconds, "s", 0.5)
    yield Line(f"plan on {LARGE:,} hosts, CPU / on {SMALL}", large.cpu_seconds, small.cpu_seconds, "s", LARGE / SMALL)
    yield Line("  its memory / the limit", large.megabytes, 500, "MB", 1)


def _export(commit, folder):
    """Returns the environment in which Ansible takes that commit for the collection."""
    collection = folder / "ansible_collections/gpuops/nvidia"
    collection.mkdir(parents=True)
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "--extract"], cwd=collection, input=archive, check=True)
    return {"ANSIBLE_COLLECTIONS_PATH": str(folder)}


def _plan(fleet, **environment):
    report = fleet.folder / "reports/plan.json"
    report.unlink(missing_ok=True)
    environment["ANSIBLE_CONNECTION_PLUGINS"] = str(Path(__file__).with_name("connection_plugins"))
    command = [TOOLS / "ansible-playbook", "-i", fleet.inventory, "gpuops.nvidia.plan"]
    cost = run(command, fleet.folder, environment=environment)
    rows = json.loads(report.read_text())["nodes"]
    right = [row["node"] for row in rows if _is_right(row)]
    if sorted(right) != fleet.names or len(rows) != len(right):
        raise RuntimeError(
            f"The plan is wrong: of its {len(rows)} rows for {len(fleet.names)} hosts, {len(right)} hold."
        )
    say(f"{len(rows)} hosts: {cost.cpu_seconds:.1f} s of CPU in {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
    return cost


def _is_right(row):
    """It needs the host's facts, both parts of its rehearsal, and the node's pods."""
    details = row["details"]
    found = row["status"], details.get("packages"), [change["path"] for change in details.get("config_changes", ())]
    evictions = [f"default/train-{number}-{row['node']}" for number in (2, 3)]
    return found == ("migrate", PACKAGES, [CONFIG]) and sorted(details["evictions"]) == evictions

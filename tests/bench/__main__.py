"""python -m bench [NAME...]: measure, print the table, and fail if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from bench import diagnose, host, migration, one_node, patch, plan, racks, status
from bench.fleet import Fleets
from bench.measure import say, table

GROUPS = {
    "migration": migration,
    "patch": patch,
    "host": host,
    "diagnose": diagnose,
    "one-node": one_node,
    "plan": plan,
    "racks": racks,
    "status": status,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description="See docs/performance.md.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(GROUPS)}; the first three start the lab")
    names = parser.parse_args().names or list(GROUPS)
    if unknown := set(names) - set(GROUPS):
        parser.error(f"there is no benchmark {min(unknown)}. Choose from: {', '.join(GROUPS)}")
    lines = []
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, Fleets(Path(folder)) as fleets:
        try:
            for name in names:
                say(f"measuring {name}, at a load of {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
                lines.extend(GROUPS[name].measure(Path(folder), fleets))
        finally:
            print(table(lines))
    return 0 if all(line.holds for line in lines) else 1


sys.exit(main())

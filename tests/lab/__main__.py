import argparse
import sys

from lab import SCENARIOS, Lab, LabError, down, up


def main():
    parser = argparse.ArgumentParser(prog="python -m lab", description="A throwaway GPU cluster without a GPU.")
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser("up", help="start the lab, in place of any other")
    start.add_argument("--scenario", choices=SCENARIOS, default="standalone")
    start.add_argument("--nodes", type=int, default=3)
    commands.add_parser("down", help="remove the lab")
    shell = commands.add_parser("run", help="run shell code on a node")
    shell.add_argument("node")
    shell.add_argument("script")
    options = parser.parse_args()
    if options.command == "up":
        up(options.scenario, options.nodes)
    elif options.command == "down":
        down()
    else:
        result = Lab().node(options.node).run(options.script, check=False)
        sys.stdout.write(result.stdout)
        sys.stderr.write(result.stderr)
        return result.returncode
    return 0


try:
    sys.exit(main())
except LabError as error:
    sys.exit(f"lab: {error}")

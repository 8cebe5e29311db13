# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How every playbook ends: the report on disk and on the terminal, and a failure if it holds an error."""

from __future__ import annotations

from typing import Any

from ..model.finding import ERROR, WARNING
from ..reports import Report, terminal_text, write_report
from .cluster_action import ClusterAction

GO_AHEAD = "Nothing was changed. To go ahead, run the same command with CONFIRM=1, or with -e gpu_confirm=true."


def publish(action: ClusterAction, report: Report, directory: str, ends: bool = True) -> dict[str, Any]:
    """Unless the playbook `ends` here, a later report fails it."""
    written = [str(path) for path in write_report(report, directory)]
    action.say(f"\n{terminal_text(report)}\n\nReport: {', '.join(written)}")
    errors = sorted({finding.id for finding in report.findings if finding.severity == ERROR})
    warnings = sorted({finding.id for finding in report.findings if finding.severity == WARNING})
    summary = {"errors": errors, "warnings": warnings, "nodes": {row.node: row.status for row in report.nodes}}
    summary |= {key: report.cluster[key] for key in ("canary", "remaining") if key in report.cluster}
    result: dict[str, Any] = {
        "reports": written,
        # What set_stats would return: AWX hands it to the next job. For a failure, see the role gpu's stats.yml.
        "ansible_stats": {"data": {f"gpu_{report.name}_result": summary}, "per_host": False, "aggregate": False},
    }
    if errors and ends:
        result |= {"failed": True, "msg": f"{report.name} ends with errors: {', '.join(errors)}. See above."}
    return result

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a playbook found or did: as text for the terminal, as JSON, as a page, and as metrics."""

from __future__ import annotations

from .files import write_bundle, write_metrics, write_report
from .metrics import Metric
from .model import NodeRow, Origin, Report
from .terminal import terminal_text

__all__ = ["Metric", "NodeRow", "Origin", "Report", "terminal_text", "write_bundle", "write_metrics", "write_report"]

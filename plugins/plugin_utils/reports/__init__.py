# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a playbook found or did: as text for the terminal, as JSON, and as a page."""

from __future__ import annotations

from .files import write_bundle, write_report
from .model import NodeRow, Report
from .terminal import terminal_text

__all__ = ["NodeRow", "Report", "terminal_text", "write_bundle", "write_report"]

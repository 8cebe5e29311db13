# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A node's way back: saving its host driver, and restoring it."""

from .store import read_snapshot_summary, snapshot_paths

__all__ = ["read_snapshot_summary", "snapshot_paths"]

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The findings that the planners and `verify` make themselves.

Declare one here, as `NAME = declare("some-id", "The cause.", "The fix.")`, and make it with
`NAME(node, summary, evidence)`. Declared here, it is in the docs and known to gpu_waive.
"""

from __future__ import annotations

from .catalogue import declare

__all__ = ["declare"]

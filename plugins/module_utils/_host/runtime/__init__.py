# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The node's container runtime: which one the kubelet uses, and NVIDIA's entries in its settings."""

from __future__ import annotations

from .model import Runtime
from .reader import read_runtime

__all__ = ["Runtime", "read_runtime"]

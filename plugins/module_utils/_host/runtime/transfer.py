# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What passes between node and controller. Files go as base64, so that every byte survives."""

from __future__ import annotations

import base64
import hashlib


def encode(content: bytes | None) -> str | None:
    return None if content is None else base64.b64encode(content).decode()


def decode(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)


def digest(content: bytes | None) -> str:
    return "absent" if content is None else hashlib.sha256(content).hexdigest()

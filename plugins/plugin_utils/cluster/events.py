# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Events on a Node, which `kubectl describe node` shows."""

from __future__ import annotations

import contextlib
import socket
from datetime import UTC, datetime

from ...module_utils._host.redaction import redact_text
from ..kube import paths
from ..kube.api import FIELD_MANAGER, Api
from ..kube.errors import ClusterError

_LONGEST = 1024


def post_event(api: Api, node: str, reason: str, message: str, warning: bool = False) -> None:
    """An account that may create none does without."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": "gpuops-"},
        # kubectl looks for the name in place of the UID, since the kubelet gives that.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        "source": {"component": FIELD_MANAGER, "host": socket.gethostname()},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": redact_text(message)[:_LONGEST],
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with contextlib.suppress(ClusterError):
        api.create(paths.of("events", "default"), event)

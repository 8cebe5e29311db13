# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Telling a pod that is slow from one that will never start."""

from __future__ import annotations

import re
import time

from ..kube.api import Api
from ..model.workloads import PULL_FAILURES, Container, Pod
from .evidence import pod_events

_REFUSED = re.compile(
    r"not ?found|(manifest|name) unknown|no match for platform|denied|unauthorized|forbidden|no basic auth"
    r"|authentication required",
    re.IGNORECASE,
)
# The registry had the image then. A token that expires or a layer that is collected meanwhile gives the same words.
_IN_THE_DOWNLOAD = re.compile(r"failed to (copy|extract)|content digest|reading blob")
_NO_SANDBOX = ("FailedCreatePodSandBox:", "FailedMount:")


def failing_pull(pod: Pod) -> Container | None:
    return next((container for container in pod.containers if container.waiting in PULL_FAILURES), None)


def refused_image(pod: Pod) -> str | None:
    """An image that isn't there, or that the node may not have. Any other failure the kubelet's retry may mend."""
    for container in pod.containers:
        if container.waiting in ("InvalidImageName", "ErrImageNeverPull"):
            return container.image
        cause = container.message.replace(container.image, "")
        if container.waiting in PULL_FAILURES and _REFUSED.search(cause) and not _IN_THE_DOWNLOAD.search(cause):
            return container.image
    return None


class SandboxWatch:
    """Finds a pod whose sandbox or volumes keep failing. Only its events show that: its status is that of a pull."""

    def __init__(self, api: Api, seconds: float) -> None:
        self._api, self._seconds = api, seconds
        self._since: dict[str, float] = {}

    def stalled(self, pod: Pod) -> bool:
        waited = time.monotonic() - self._since.setdefault(pod.uid, time.monotonic())
        if waited < self._seconds or any(container.started for container in pod.containers):
            return False
        return any(event.startswith(_NO_SANDBOX) for event in pod_events(self._api, pod)[-1:])

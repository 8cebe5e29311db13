# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a pod has to say for itself: its events and the tail of its log."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._host.redaction import redact_foreign
from ..kube import paths
from ..kube.api import LOG_BYTES, Api
from ..kube.errors import ClusterError
from ..model.workloads import Pod

_LINES = 15
_EVENTS = 6


def pod_events(api: Api, pod: Pod) -> list[str]:
    try:
        events = list(api.items(paths.of("events", pod.namespace), fieldSelector=f"involvedObject.uid={pod.uid}"))
    except ClusterError as error:
        return [f"(no events: {error})"]
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    return [f"{event.get('reason')}: {event.get('message', '')}" for event in events[-_EVENTS:]]


def log_tail(api: Api, pod: Pod, lines: int = _LINES) -> list[str]:
    """Of the first container that holds the pod up."""
    started = [container for container in pod.containers if container.started]
    if not started:
        return []
    container = next((container for container in started if not container.ready), started[-1])
    path = paths.of("pods", pod.namespace, pod.name) + "/log"
    try:
        text = api.text(path, container=container.name, tailLines=lines, limitBytes=LOG_BYTES)
    except ClusterError as error:
        return [f"(no log: {error})"]
    return text.splitlines()


def redacted(lines: Iterable[str]) -> list[str]:
    """Events and logs must pass through here before they are quoted. A private key has many lines."""
    return redact_foreign("\n".join(lines)).splitlines()


def explain(api: Api, pod: Pod) -> str:
    troubled = (c for c in pod.containers if c.waiting or c.exit_code)
    states = [f"{c.name}: {c.waiting or f'exit status {c.exit_code}'} {c.message}".strip() for c in troubled]
    sections = {"State": states, "Events": pod_events(api, pod), "Log": log_tail(api, pod)}
    lines = [f"Pod {pod.title} is {pod.phase}, with {pod.restarts} restarts. {redact_foreign(pod.message)}".strip()]
    for heading, entries in sections.items():
        if entries:
            lines += [f"{heading}:", *(f"  {entry}" for entry in redacted(entries))]
    return "\n".join(lines)

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a pod has to say for itself: its events, and what matters of its log."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ...module_utils._host.redaction import redact_foreign
from ..kube import paths
from ..kube.api import LOG_BYTES, Api
from ..kube.errors import ClusterError
from ..model.workloads import Pod

_LINES = 15  # to quote
_READ_LINES = 400  # a failed build goes on for long after its first error
_EVENTS = 6
_ERROR = re.compile(r"(?i:\b(error|fatal|panic|failed|cannot|could not|couldn't|unable to|invalid)\b)|^[EF]\d{4} ")
_NO_ERROR = re.compile(r"^W\d{4} |(?i:\bwarn(ing)?\b|level=(info|debug))")


def pod_events(api: Api, pod: Pod) -> list[str]:
    try:
        events = list(api.items(paths.of("events", pod.namespace), fieldSelector=f"involvedObject.uid={pod.uid}"))
    except ClusterError as error:
        return [f"(no events: {error})"]
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    return [f"{event.get('reason')}: {event.get('message', '')}" for event in events[-_EVENTS:]]


def log_tail(api: Api, pod: Pod) -> list[str]:
    """Of the first container that holds the pod up."""
    started = [container for container in pod.containers if container.started]
    if not started:
        return []
    container = next((container for container in started if not container.ready), started[-1])
    path = paths.of("pods", pod.namespace, pod.name) + "/log"
    try:
        text = api.text(path, container=container.name, tailLines=_READ_LINES, limitBytes=LOG_BYTES)
    except ClusterError as error:
        return [f"(no log: {error})"]
    return text.splitlines()


def excerpt(log: Sequence[str], size: int = 6) -> Sequence[str]:
    """The first error among the lines around it, or else the end. What follows an error is mostly the clean-up."""
    first = next((at for at, line in enumerate(log) if _ERROR.search(line) and not _NO_ERROR.search(line)), len(log))
    start = max(0, min(first - size // 2, len(log) - size))
    return log[start : start + size]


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
            lines += [f"{heading}:", *(f"  {entry}" for entry in excerpt(redacted(entries), _LINES))]
    return "\n".join(lines)

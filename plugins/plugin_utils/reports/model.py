# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A report, and the document without secrets that every output is made from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

from ...module_utils._host.redaction import redact, redact_settings, redact_text
from ..model.finding import SEVERITIES, Finding

FORMAT = 1
SNAPSHOT_NOTE = (
    "Unattended kernel upgrades are paused on {nodes}, as far as the saved driver may not fit them, until the "
    "rollback snapshot there is discarded."
)

_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Controls but tab and newline, the marks that reorder or break a line, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Document = dict[str, Any]


@dataclass(frozen=True)
class NodeRow:
    node: str
    status: str = ""
    reason: str = ""
    resources_before: Mapping[str, int] | None = None
    resources_after: Mapping[str, int] | None = None
    driver_before: str | None = None
    driver_after: str | None = None
    seconds_out: float | None = None
    timeline: Mapping[str, float] = field(default_factory=dict)  # event -> Unix time
    layers: Mapping[str, str] = field(default_factory=dict)  # lowest layer first -> ok, warning, error or unknown
    group: str | None = None
    driver_wanted: str | None = None
    upgrade_state: str | None = None
    snapshot: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)
    phase: str | None = None
    driver_owner: str | None = None
    kernel: str | None = None
    kernel_after: str | None = None
    cordoned: bool | None = None
    way_back: bool | None = None
    in_service: bool | None = None


@dataclass(frozen=True)
class Origin:
    """The cluster that a report is about, and the command that made it."""

    context: str = ""
    server: str = ""
    command: str = ""


@dataclass(frozen=True)
class Report:
    name: str
    findings: Sequence[Finding] = ()
    nodes: Sequence[NodeRow] = ()
    cluster: Mapping[str, Any] = field(default_factory=dict)
    unseen: Sequence[str] = ()  # what couldn't be read, and so wasn't judged
    origin: Origin = Origin()

    def document(self) -> Document:
        return self._document

    @cached_property  # each output needs it, and redacting thousands of rows takes a while
    def _document(self) -> Document:
        findings = sorted(self.findings, key=lambda f: (SEVERITIES.index(f.severity), f.id, natural(f.node or "")))
        paused = [row.node for row in self.nodes if row.snapshot]
        settings = {key: self.cluster[key] for key in ("values", "driver_groups") if key in self.cluster}
        return without_secrets(
            {
                "format": FORMAT,
                "name": self.name,
                "origin": replace(self.origin, server=_without_login(self.origin.server)),
                "counts": {severity: sum(f.severity == severity for f in findings) for severity in SEVERITIES},
                "findings": findings,
                "nodes": self.nodes,
                "cluster": {**self.cluster, **redact_settings(_plain(settings))},
                "unseen": self.unseen,
                "notes": [SNAPSHOT_NOTE.format(nodes=some(paused))] if paused else [],
            }
        )


def _without_login(url: str) -> str:
    return re.sub(r"(?<=://).*@|[?#][^@]*$", "", url)


def without_secrets(value: Any, clean: Callable[[str], str] = redact_text) -> Any:
    return redact(_plain(value), clean)


def _plain(value: Any) -> Any:
    """JSON's types and printable text: redaction looks into no other type, and colour codes would hide a word."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if is_dataclass(value):
        # A field that is kept out of repr() holds credentials.
        value = {member.name: getattr(value, member.name) for member in fields(value) if member.repr}
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(entry) for key, entry in value.items()}
    if isinstance(value, (set, frozenset)):
        value = sorted(value)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(entry) for entry in value]
    return _UNPRINTABLE.sub("", _COLOURS.sub("", "".join(str(value))))  # the join drops Ansible's tags


def natural(name: str) -> str:
    """A sort key that puts gpu-2 before gpu-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def some(names: Sequence[str], limit: int = 5) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest

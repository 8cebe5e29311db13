# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Every kind of finding. A rule declares its kinds beside its code, and calls one to make a Finding."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches

from ...module_utils._host.redaction import redact_text
from ..model.finding import ERROR, SEVERITIES, WARNING, Finding

MAX_EVIDENCE = 20
_MAX_LINE = 1000


@dataclass(frozen=True)
class Kind:
    id: str
    cause: str
    fix: str
    severity: str = ERROR
    layer: str | None = None
    waivable: bool = False  # it rests on a guess
    harmless: str = ""  # why a confirmed run may go past it as a warning

    def __call__(
        self, node: str | None, summary: str = "", evidence: Iterable[str] = (), *, fix: str = "", severity: str = ""
    ) -> Finding:
        """Summary, fix and severity default to the declared ones. Empty lines of evidence are dropped."""
        lines = [line for line in evidence if line]
        if len(lines) > MAX_EVIDENCE:
            lines[MAX_EVIDENCE:] = [f"and {len(lines) - MAX_EVIDENCE} more"]
        remedy = fix or self.fix
        return Finding(
            id=self.id,
            severity=severity or self.severity,
            node=node,
            summary=summary or self.cause,
            evidence=tuple(redact_text(line)[:_MAX_LINE] for line in lines),
            fix=remedy.replace("NODE_NAME", node) if node else remedy,
            layer=self.layer,
        )


CATALOGUE: dict[str, Kind] = {}


def declare(
    name: str,
    cause: str,
    fix: str,
    severity: str = ERROR,
    layer: str | None = None,
    waivable: bool = False,
    harmless: str = "",
) -> Kind:
    """NODE_NAME in the fix stands for the finding's node."""
    kind = Kind(name, cause, fix, severity, layer, waivable, harmless)
    if CATALOGUE.setdefault(name, kind) != kind:
        raise ValueError(f"The finding {name} is declared twice.")
    return kind


BAD_WAIVER = declare(
    "waiver-invalid",
    "gpu_waive names an id that doesn't exist, or a refusal that is certain.",
    "Take it out of gpu_waive.",
)


def for_a_run(findings: Iterable[Finding]) -> list[Finding]:
    """Nobody reads a warning in a confirmed run, so one that isn't known to be harmless becomes a refusal."""
    return [
        replace(f, severity=ERROR) if f.severity == WARNING and not CATALOGUE[f.id].harmless else f for f in findings
    ]


def apply_waivers(findings: Iterable[Finding], waive: Collection[str]) -> list[Finding]:
    """Turns waived refusals into warnings, and sorts. A result can be extended and passed through again."""
    waivable = {kind.id for kind in CATALOGUE.values() if kind.waivable}
    hint = "If you know better, add {} to gpu_waive."

    def judged(finding: Finding) -> Finding:
        if finding.severity != ERROR or finding.id not in waivable:
            return finding
        if finding.id in waive:
            return replace(finding, severity=WARNING, summary=f"Waived: {finding.summary}")
        offer = hint.format(finding.id)
        return finding if offer in finding.fix else replace(finding, fix=f"{finding.fix} {offer}")

    return in_order([*map(judged, findings), *(_bad_waiver(name, waivable) for name in waive if name not in waivable)])


def _bad_waiver(name: str, waivable: Collection[str]) -> Finding:
    if name in CATALOGUE:
        return BAD_WAIVER(None, f"gpu_waive names {name}, which can't be waived.", [CATALOGUE[name].fix])
    near = [f"Did you mean {match}?" for match in get_close_matches(name, waivable, 1)]
    return BAD_WAIVER(None, f"gpu_waive names {name}, which is no finding's id.", near)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Errors first, then by node, and each only once."""
    return sorted(dict.fromkeys(findings), key=lambda found: (SEVERITIES.index(found.severity), found.node or ""))

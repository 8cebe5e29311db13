# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether another tool manages what a run would change, and would change it back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ..model.finding import OPERATOR, PLUGIN, WARNING, Finding
from ..model.owner import HELM, POLICY, Owner
from .catalogue import declare

GITOPS = declare(
    "gitops-managed",
    "A controller keeps this object in line with a source of its own, and we can't see whether it is paused.",
    "Pause it for the run, and copy the change to its source before it resumes. Then waive this refusal.",
    layer=PLUGIN,
    waivable=True,
    harmless="You have paused the owner, so it reverts nothing until you let it.",
)
NOT_PAUSED = declare(
    "gitops-not-paused",
    "A controller keeps this object in line with a source of its own, and would revert our change.",
    "Pause it for the run, and copy the change to its source before it resumes.",
    layer=PLUGIN,
)
NOT_HELMS = declare(
    "policy-not-helms",
    "No Helm release owns the ClusterPolicy. Whatever applied it may put the old version back, on all nodes at once.",
    "Stop that for the run, and set the same version in its source.",
    layer=OPERATOR,
    waivable=True,
)

_COPY = "copy the change to its source before it resumes"


def check_owners(titles: Iterable[str], owners: Mapping[str, Owner], through_git: bool) -> Iterator[Finding]:
    """`titles` are of the objects that would change. `through_git`: the run leaves the owned ones to their owners."""
    for title, owner in ((title, owners[title]) for title in titles if title in owners):
        if owner.reconciles:
            yield from () if through_git else [_check_pause(title, owner)]
            continue
        if owner.forbidden:
            summary = f"A controller that leaves no mark may manage {title}, and would revert our change to it."
            fix = f"Let the account list {owner.forbidden}. If none of them manages it, then waive this refusal."
            yield GITOPS(None, summary, [f"It comes from {owner}. Any other owner is {owner.state}"], fix=fix)
        if title == POLICY and owner.tool != HELM:
            yield NOT_HELMS(None, evidence=[f"It comes from {owner}"])


def _check_pause(title: str, owner: Owner) -> Finding:
    if owner.paused:
        summary = f"{owner.title} manages {title}, and is paused."
        return GITOPS(None, summary, fix=f"{_COPY.capitalize()}.", severity=WARNING)
    summary = f"{owner.title} manages {title}, and would revert our change to it."
    fix = f"{owner.how_to_pause}, and {_COPY}."
    if owner.paused is None:
        return GITOPS(
            None, summary, [f"It is {owner.state}"], fix=f"{fix} We can't see that, so then waive this refusal."
        )
    return NOT_PAUSED(None, summary, [f"It is {owner.state}"], fix=fix)

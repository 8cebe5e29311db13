# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Delivery through Git: asking for a commit, waiting until its owner has deployed it, and seeing that it stays."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..checks import gitops_kinds as kinds
from ..cluster.owners import Owners, ownable
from ..cluster.survey import Cluster
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.finding import Finding
from ..operator.gitops.edits import VALUES_FILE, Commit, Edit
from ..operator.gitops.fields import Target, unmet
from ..reports.commit_files import commit_file_text
from ..reports.files import write_commit_files
from ..state.overlay import store_overlay
from .store import Store
from .tools import Tools

_POLL_SECONDS = 2


class UndeliveredError(ClusterError):
    """A commit that the run needs hasn't been deployed."""


class RevertedError(ClusterError):
    """An owner has taken back what the run rests on."""


@dataclass(frozen=True)
class Delivery:
    """In the run's store: what has arrived and must stay, and the files that were last asked for."""

    edits: Sequence[Edit] = ()
    files: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Unowned:
    """In the run's store: what the run writes itself. An owner that the plan couldn't see marks it when it reverts."""

    targets: Sequence[Target] = ()

    @classmethod
    def among(cls, titles: Sequence[str], cluster: Cluster) -> Unowned:
        found = ownable(cluster.policy, cluster.drivers, cluster.daemonsets)
        return cls(
            [Target.of(raw) for title, raw in found.items() if title in titles and not cluster.reconciler(title)]
        )


class GoingBack:
    """In the run's store for a node that is being taken back, which no revert holds up."""


def list_commits(api: Api, commits: Iterable[Commit]) -> Iterator[Finding]:
    """For the plan. Whether one at the end will be due can't be seen yet."""
    due = [(c.at_the_end, edits) for c in commits if (edits := c.edits if c.at_the_end else _due(api, c.edits))]
    for number, (at_the_end, edits) in enumerate(due, 1):
        when = "after the last node" if at_the_end else "before the first node"
        yield kinds.COMMIT(None, f"You will make commit {number} of {len(due)} {when}.", map(_instruction, edits))


def deliver(tools: Tools, edits: Sequence[Edit]) -> bool:
    """Returns once the live objects are as the edits say, and says whether it had to wait. Call it only after the nodes
    are fenced or held: the user may merge at once."""
    if not edits:
        return False
    store, due = Store(), _due(tools.api, edits)
    earlier = store.find(Delivery)
    files = earlier.files if earlier else {}
    if due:
        files = _ask(tools, due)
        store.save(Delivery, Delivery(files=files))
        _wait(tools, due)
    elif earlier is None:
        write_commit_files(tools.settings.report_dir, {})
    store.save(Delivery, Delivery(edits, files))
    require_kept(tools.api)  # the commit may have taken back what wasn't due
    return bool(due)


def reverts(api: Api) -> dict[str, list[str]]:
    """By owner, where the live objects are no longer as this run has seen them arrive, or has left them."""
    found: dict[str, list[str]] = {}
    for edit in (Store().find(Delivery) or Delivery()).edits:
        if complaints := unmet(api, edit.fields):
            found.setdefault(edit.owner, []).extend(complaints)
    for target in (Store().find(Unowned) or Unowned()).targets:
        if (live := api.find_like(target.body)) and (owner := Owners(api).by_marks(live)):
            found.setdefault(str(owner), []).append(f"{target} had no mark of an owner when the run began")
    return found


def require_kept(api: Api, node: str = "") -> None:
    if not Store().find(GoingBack, node) and (found := reverts(api)):
        first = f"{' and '.join(found)} has reverted what this run rests on."
        raise RevertedError("\n".join([first, *(line for lines in found.values() for line in lines)]))


def _due(api: Api, edits: Iterable[Edit]) -> list[Edit]:
    return [edit for edit in edits if unmet(api, edit.fields)]


def _instruction(edit: Edit) -> str:
    return f"For {edit.owner}: {edit.task}."


def _ask(tools: Tools, edits: Sequence[Edit]) -> dict[str, str]:
    contents = {name: content for edit in edits for name, content in edit.files.items()}
    if VALUES_FILE in contents:
        store_overlay(tools.api, contents[VALUES_FILE])
    files = {name: commit_file_text(content) for name, content in contents.items()}
    written = write_commit_files(tools.settings.report_dir, files)
    shown = (f"\n# {path}\n{text.rstrip()}" for path, text in zip(written, files.values(), strict=True))
    tools.say("\n".join(["The cluster is ready for your commit.", *map(_instruction, edits), *shown]))
    return files


def _wait(tools: Tools, edits: Sequence[Edit]) -> None:
    timeout = tools.settings.operator.gitops_timeout
    deadline = time.monotonic() + timeout
    while complaints := unmet(tools.api, (each for edit in edits for each in edit.fields)):
        if time.monotonic() >= deadline:
            first = f"The commit hasn't been deployed{f' in {timeout} s' if timeout else ' yet'}."
            raise UndeliveredError("\n".join([first, *map(_instruction, edits), *complaints]))
        time.sleep(_POLL_SECONDS)
    tools.say("The commit is deployed.")

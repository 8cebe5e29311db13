# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Our drop-ins with entries for unattended-upgrades' blacklist."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from typing import Collection, Sequence

from . import apt_config, dpkg, families
from .apt_config import Statement
from .kernel_updates import Obstacle, find_obstacle
from .system import HostError, System
from .unattended import BLACKLIST, matching, pattern_error

# apt reads letters after digits, so this comes after every numbered file and after any #clear in one.
PATH = f"{apt_config.PARTS}/zz-gpuops-nvidia"
OTHER_PATH = f"{apt_config.PARTS}/zz-gpuops-other"  # for packages that have nothing to do with NVIDIA
_OWN_NAME = "-gpuops-nvidia"  # part of the name of each drop-in that is ours
MAX_PATTERN_LENGTH = 500  # apt's parser has a buffer of 1024 bytes

# Enough for any expression over package names, and without what apt's syntax interprets inside quotes.
_FOREIGN_CHARACTER = re.compile(r"[^A-Za-z0-9_.+*?^$|()\[\]{},\\:!=<-]")
_CHOICE = "// Kernel updates are withheld: "  # only if the user has decided that
_HEADER = (
    "// Written by the Ansible collection gpuops.nvidia, which replaces any change made here.\n"
    "// unattended-upgrades leaves alone each package whose name starts with a match of one of these.\n"
)


@dataclass(frozen=True)
class BlacklistPlan:
    before: str | None
    after: str | None
    patterns: tuple[str, ...]
    effective: tuple[str, ...]
    withheld: tuple[str, ...]
    kernel_withheld: bool
    obstacle: Obstacle | None  # to a module for a new kernel
    path: str = PATH

    @property
    def changed(self) -> bool:
        return self.before != self.after


def objection(pattern: object) -> str | None:
    """Why a pattern can't be used."""
    if not isinstance(pattern, str) or not pattern:
        return "A pattern is empty, and would withhold every update."
    if len(pattern) > MAX_PATTERN_LENGTH:
        return f"The pattern {pattern[:30]!r}... is longer than {MAX_PATTERN_LENGTH} characters."
    foreign = _FOREIGN_CHARACTER.search(pattern)
    if foreign:
        return f"The pattern {pattern!r} contains {foreign[0]!r}, which no package name has."
    error = pattern_error(pattern)
    if error is None:
        return None
    meant = re.sub(r"(?<!\.)\*+", ".*", pattern).replace("?", ".").replace("+", r"\+")
    hint = f" Patterns are not shell globs: write '{meant}'." if pattern_error(meant) is None else ""
    return f"The pattern '{pattern}' is no regular expression ({error}).{hint}"


def render(patterns: Sequence[str], withhold_kernel: str = "auto") -> str:
    choice = "" if withhold_kernel == "auto" else f"{_CHOICE}{withhold_kernel}\n"
    entries = "".join(f'    "{pattern}";\n' for pattern in patterns)
    return f"{_HEADER}{choice}{BLACKLIST} {{\n{entries}}};\n"


def make_plan(system: System, patterns: Sequence[str] | None, withhold_kernel: str = "auto") -> BlacklistPlan:
    """What it takes for the drop-in to hold `patterns`. None stands for no drop-in."""
    _check(system, patterns or ())
    installed = dpkg.read_installed_names(system)
    wanted = list(patterns or ())
    obstacle = None if patterns is None else find_obstacle(system, _predict(system, wanted))
    kernel = patterns is not None and (withhold_kernel == "always" or (withhold_kernel == "auto" and bool(obstacle)))
    wanted = list(dict.fromkeys(wanted + families.kernel_patterns() if kernel else wanted))
    after = None if patterns is None else render(wanted, withhold_kernel)
    return BlacklistPlan(
        before=system.read_text(PATH),
        after=after,
        patterns=tuple(wanted),
        effective=tuple(_predict(system, wanted)),
        withheld=tuple(matching(wanted, installed)),
        kernel_withheld=kernel,
        obstacle=obstacle,
    )


def plan_other(system: System, patterns: Sequence[str], present: bool) -> BlacklistPlan:
    """What it takes to add or remove these entries of the second drop-in. Its others stay."""
    _check(system, patterns)
    before = system.read_text(OTHER_PATH)
    earlier = _entries(before or "")
    wanted = list(dict.fromkeys([*earlier, *patterns])) if present else [p for p in earlier if p not in patterns]
    return BlacklistPlan(
        before=before,
        after=render(wanted) if wanted else None,
        patterns=tuple(wanted),
        effective=tuple(_predict(system, wanted, OTHER_PATH)),
        withheld=tuple(matching(wanted, dpkg.read_installed_names(system))),
        kernel_withheld=False,
        obstacle=None,
        path=OTHER_PATH,
    )


def apply(system: System, plan: BlacklistPlan) -> list[str]:
    """Carry out the plan, and return the list as apt merges it. If apt disagrees, the old drop-in comes back."""
    if plan.changed:
        _put(system, plan.path, plan.after)
    try:
        effective = apt_config.read_config(system).values(BLACKLIST)
        missing = [pattern for pattern in plan.patterns if pattern not in effective]
        if missing:
            raise HostError(
                f"apt ignores {', '.join(missing)} in {plan.path}. Look for a setting of Dir::Etc or APT_CONFIG "
                "that sends it to another folder."
            )
    except HostError:
        if plan.changed:
            _put(system, plan.path, plan.before)
        raise
    return effective


def follow_driver(system: System) -> None:
    """After the driver has gone or come back: withholds the kernel as a new `prepare` would."""
    text = system.read_text(PATH)
    if text is None or _CHOICE in text:
        return
    patterns = [found for found in _entries(text) if found not in families.kernel_patterns()]
    with contextlib.suppress(HostError):  # apt ignores the file then, which `prepare` and `diagnose` report
        apply(system, make_plan(system, patterns))


def rehearse(system: System, plan: BlacklistPlan) -> list[str]:
    """What `apply` would return or raise, as far as that can be told without writing."""
    if not plan.changed:
        return apply(system, plan)
    try:
        apt_config.read_config(system)
    except HostError as error:
        if plan.path not in str(error):  # a fault in our own file goes with the change
            raise
    return list(plan.effective)


def own_entries(system: System) -> list[str]:
    """Those of `prepare` and of a snapshot."""
    return _listed(system, [path for path in apt_config.config_files(system) if _OWN_NAME in path])


def withheld_by_user(system: System, names: Collection[str]) -> list[str]:
    """By entries of their own files, or by those for other software that they have added to ours."""
    theirs = _listed(system, [path for path in apt_config.config_files(system) if _OWN_NAME not in path])
    added = set(_listed(system, [PATH])) - {*families.blacklist_patterns(), *families.kernel_patterns()}
    others = [name for name in names if families.classify(name) not in families.GPU_STACK]
    return sorted({*matching(theirs, names), *matching(added, others)})


def _listed(system: System, paths: Sequence[str]) -> list[str]:
    return apt_config.merge(apt_config.read_statements(system, paths)).values(BLACKLIST)


def describe(plan: BlacklistPlan) -> str:
    if plan.after is None:
        return f"There is no {plan.path}, so it withholds no updates."
    text = f"Withheld from unattended-upgrades: {', '.join(plan.withheld) or 'no package that is installed now'}."
    withheld = f"{text} Kernel updates, also security fixes, are withheld"
    if plan.obstacle is None:
        return f"{withheld}." if plan.kernel_withheld else text
    cause, remedy = plan.obstacle.cause, plan.obstacle.remedy
    if plan.kernel_withheld:
        return f"{withheld}, because {cause}. {remedy}"
    return f"{text} Kernel updates go on, and a new kernel will have no driver, because {cause}. {remedy}"


def _check(system: System, patterns: Sequence[str]) -> None:
    objections = [text for text in map(objection, patterns) if text]
    if objections:
        raise HostError(" ".join(objections))
    if not system.is_dir(apt_config.PARTS):
        raise HostError(f"There is no {apt_config.PARTS}. Only hosts that use apt are supported.")


def _entries(text: str) -> list[str]:
    return re.findall(r'^ +"(.+)";$', text, re.M)


def _predict(system: System, patterns: Sequence[str], own: str = PATH) -> list[str]:
    others = [path for path in apt_config.config_files(system) if path != own]
    earlier = [path for path in others if path != apt_config.MAIN and path < own]
    later = list(apt_config.read_statements(system, others[len(earlier) :]))
    ours = [Statement(f"{BLACKLIST}::", pattern) for pattern in patterns]
    effective = apt_config.merge([*apt_config.read_statements(system, earlier), *ours, *later]).values(BLACKLIST)
    if not set(patterns).issubset(effective):
        culprits = dict.fromkeys(statement.path for statement in later if apt_config.clears(statement, BLACKLIST))
        raise HostError(
            f"A #clear in {' and '.join(culprits)} empties the blacklist after apt has read {own}. "
            f"Move that line to a numbered file in {apt_config.PARTS}, or delete it."
        )
    return effective


def _put(system: System, path: str, content: str | None) -> None:
    if content is None:
        system.remove(path)
    else:
        system.write_atomic(path, content, 0o644)

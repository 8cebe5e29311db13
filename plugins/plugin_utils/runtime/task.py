# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The whole task: read on the node, decide here, act on the node."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from ...module_utils._host.runtime.layouts import OPERATOR_RUNTIMES
from ...module_utils._host.runtime.model import Source
from ...module_utils._host.runtime.transfer import decode, digest, encode
from .diffs import describe
from .documents import STRUCTURED, parse, render
from .make_default import plan_default, usable_handlers
from .plan import HANDLER, Refusal, Setup, Texts, to_bytes, to_text
from .reset import check_default_explained, plan_reset
from .restore import plan_restore

Step = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Options:
    state: str
    default_handler: str | None = None
    saved: dict[str, str] | None = field(default=None, repr=False)
    saved_dir: str | None = None
    restart: bool = True
    timeout: int = 180

    def __post_init__(self) -> None:
        given = (self.saved is not None) + (self.saved_dir is not None)
        if given != (self.state == "restored"):
            raise ValueError("state=restored needs either saved or saved_dir, and no other state takes them.")
        if self.saved is not None and not (
            isinstance(self.saved, dict)
            and all(str(path).startswith("/") and isinstance(text, str) for path, text in self.saved.items())
        ):
            raise ValueError("saved must map absolute paths to text.")
        if self.saved_dir is not None and not self.saved_dir.startswith("/"):
            raise ValueError("saved_dir must be an absolute path.")
        if self.timeout < 1:
            raise ValueError("timeout must be at least 1 second.")


@dataclass(frozen=True)
class RuntimePlan:
    now: Setup
    target: Setup  # whose sources are in the order that holds afterwards
    wanted: Texts  # only the files that change
    toolkit_is_default: bool | None

    def source(self, path: str) -> Source:
        """A file that is not a source yet is a new one for the kubelet's runtime, or one that the operator left."""
        runtime = self.now.runtime
        if self.wanted.get(path) is None:
            new = Source(path, "hook", runtime["service"] if path in OPERATOR_RUNTIMES else None)
        else:
            new = Source(path, "rancher" if path == runtime["settings_path"] else runtime["name"], runtime["service"])
        return next((known for known in (*self.target.sources, *self.now.sources) if known.path == path), new)


def converge(options: Options, step: Step, check_mode: bool) -> dict[str, Any]:
    saved = None if options.saved is None else {path: encode(to_bytes(text)) for path, text in options.saved.items()}
    found = step({"step": "read", "saved": saved, "saved_dir": options.saved_dir})
    problems = found["now"]["runtime"]["problems"] or (found["then"]["runtime"]["problems"] if "then" in found else [])
    if problems:
        return _result([], [], problems, check_mode)
    try:
        plan = _decide(options, found)
        request = _request(options, plan, found)
    except Refusal as refusal:
        return _result([], [], [asdict(refusal.problem)], check_mode)
    restarted = request["services"] if options.restart else []
    if plan.wanted or restarted:
        problems = step(request)["problems"]
    changes = [
        {"path": path, "diff": describe(plan.source(path).kind, path, plan.now.texts.get(path), text)}
        for path, text in plan.wanted.items()
    ]
    return _result([], [], problems, check_mode) if problems else _result(changes, restarted, [], check_mode)


def _result(changes: list[dict], restarted: list[str], problems: list[dict], check_mode: bool) -> dict[str, Any]:
    result = {"changed": bool(changes or restarted), "changes": changes, "restarted": restarted, "problems": problems}
    if problems and not check_mode:
        texts = (
            f"{p['id']}: {' '.join([p['summary'], *(f'[{e}]' for e in p['evidence']), p['fix']])}" for p in problems
        )
        return {**result, "failed": True, "msg": "\n".join(texts)}
    return result


def _decide(options: Options, found: dict[str, Any]) -> RuntimePlan:
    target = now = Setup.from_reply(found["now"], found["files"])
    toolkit_is_default: bool | None
    if options.state == "absent":
        wanted, toolkit_is_default = plan_reset(now, options.default_handler, tuple(found["earlier_defaults"])), False
        if now.runtime["service"] not in found["pending"]:  # else the generated config has yet to follow our edit
            check_default_explained(now)
    elif options.state == "default":
        wanted, toolkit_is_default = plan_default(now, found["toolkit"]), True
    elif options.state == "present":
        wanted, toolkit_is_default = plan_default(now, found["toolkit"], as_default=False), None
    else:
        target = Setup.from_reply(found["then"], found["files"] | found["saved"])
        wanted = plan_restore(now, target, {path: to_text(decode(text)) for path, text in found["saved"].items()})
        toolkit_is_default = None
    changed = {path: text for path, text in wanted.items() if text != now.texts.get(path)}
    return RuntimePlan(now, target, changed, toolkit_is_default)


def _request(options: Options, plan: RuntimePlan, found: dict[str, Any]) -> dict[str, Any]:
    sources = [plan.source(path) for path in plan.wanted]
    services = {source.service for source in sources if source.service} | set(found["pending"])
    if {found["running_toolkit"], plan.toolkit_is_default} == {True, False}:  # the files are ahead of the daemon
        services.add(plan.now.runtime["service"])
    if options.state == "present" and HANDLER not in usable_handlers(plan.now):  # k3s adds it when it starts
        services.add(plan.now.runtime["service"])
    originals = found["files"] | (found.get("saved") or {})
    writes = [
        {
            "path": source.path,
            "was": digest(decode(found["files"].get(source.path))),
            "content": encode(_content(plan.wanted[source.path], originals.get(source.path))),
            "mode": found.get("modes", {}).get(source.path, 0o644 if source.kind in ("cdi", "hook") else 0o600),
        }
        # Deletions come last, so that a default never names a handler which is gone.
        for source in sorted(sources, key=lambda source: plan.wanted[source.path] is None)
    ]
    return {
        "step": "apply",
        "writes": writes,
        "trials": [_trial(plan, kind) for kind in STRUCTURED if _can_try(plan, kind, sources)],
        "services": sorted(services),
        "reload_units": any(source.kind == "flags" and "/systemd/" in source.path for source in sources),
        "toolkit_is_default": plan.toolkit_is_default,
        "restart": options.restart,
        "timeout": options.timeout,
    }


def _content(text: str | None, original: str | None) -> bytes | None:
    """A file keeps its byte-order mark, which the editors don't see."""
    marked = text is not None and (decode(original) or b"").startswith(codecs.BOM_UTF8)
    return to_bytes(f"\ufeff{text}" if marked else text)


def _can_try(plan: RuntimePlan, kind: str, changing: list[Source]) -> bool:
    """Not where the files are only a part of the config: beside flags, or as a distribution's input."""
    if not any(source.kind == kind for source in changing):
        return False
    if kind == "docker":
        return not plan.target.paths("flags")
    return kind == "cri-o" or not plan.now.runtime["toolkit_env"] or plan.now.runtime["distribution"] == "generic"


def _trial(plan: RuntimePlan, kind: str) -> dict[str, Any]:
    """Copies of all the daemon's files as they will be, which import each other and not the live ones."""
    paths = dict.fromkeys([*plan.target.paths(kind), *(p for p in plan.wanted if plan.source(p).kind == kind)])
    after = {path: text for path in paths if (text := (plan.now.texts | plan.wanted).get(path)) is not None}
    contents: list[str | None] = []
    for path, text in after.items():
        data = parse(kind, text)
        if kind == "containerd":
            data.pop("imports", None)
            if not contents and len(after) > 1:
                data["imports"] = [f"{number}.toml" for number in range(1, len(after))]
        contents.append(encode(to_bytes(render(kind, path, text, data))))
    return {"kind": kind, "contents": contents or [""]}

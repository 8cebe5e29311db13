# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The files that are edited by line: command lines, the YAML of k3s and RKE2, and their Go templates."""

from __future__ import annotations

import difflib
from typing import NoReturn

import yaml

from ...module_utils._host.runtime import schema
from ...module_utils._host.runtime.model import HOST, Source, owner_of
from ...module_utils._host.runtime.schema import Path, TemplateLine
from . import toml_edit
from .entries import ORDINARY
from .plan import Owners, Refusal

KINDS = ("flags", "rancher", "template")
_DEFAULT = "default-runtime"


def reset(source: Source, text: str, owners: Owners) -> str:
    if source.kind == "flags":
        return _reset_flags(text, owners)
    if source.kind == "template":
        return _reset_template(source.path, text, owners)
    return with_rancher_default(source.path, text, None) if owners.is_host(rancher_default(source.path, text)) else text


def _reset_flags(text: str, owners: Owners) -> str:
    added = [m for m in schema.flag_matches(text, "add-runtime") if owner_of(m["value"].partition("=")[2]) == HOST]
    defaults = [match for match in schema.flag_matches(text, _DEFAULT) if owners.is_host(match["value"])]
    for start, end in sorted((match.span() for match in added + defaults), reverse=True):
        text = text[:start] + text[end:]
    return text


def _settings(path: str, text: str) -> dict:
    try:
        settings = yaml.safe_load(text) or {}
    except yaml.YAMLError:  # whose message quotes the file, with its token
        settings = None
    if not isinstance(settings, dict):
        raise Refusal("runtime-config-unsafe", f"{path} cannot be edited safely.", [path], "Make it plain, valid YAML.")
    return settings


def rancher_default(path: str, text: str) -> str | None:
    name = _settings(path, text).get(_DEFAULT)
    return None if name is None else str(name)


def with_rancher_default(path: str, text: str, name: str | None) -> str:
    wanted = {key: value for key, value in _settings(path, text).items() if key != _DEFAULT}
    edited = "".join(line for line in text.splitlines(keepends=True) if not schema.yaml_value(line, _DEFAULT))
    if name:
        wanted[_DEFAULT] = name
        edited += ("\n" if edited and not edited.endswith("\n") else "") + f"{_DEFAULT}: {name}\n"
    if _settings(path, edited) != wanted:
        fix = f"Write {_DEFAULT} on a line of its own."
        raise Refusal("runtime-config-unsafe", f"{path} cannot be edited safely.", [path], fix)
    return edited


def _unsafe(path: str, index: int, reason: str) -> NoReturn:
    raise Refusal(
        "runtime-template-unsafe",
        f"NVIDIA's entries cannot be taken out of the template {path} safely.",
        [f"{path}, line {index + 1}: {reason}"],
        "Remove the NVIDIA handler and default from the template by hand, and set `default-runtime: nvidia` in "
        "config.yaml instead: k3s and RKE2 find the toolkit by themselves.",
    )


def _is_remark(line: TemplateLine) -> bool:
    return "{{" not in line.text and line.text.strip()[:1] in ("", "#")


def _handler_lines(path: str, lines: list[TemplateLine], handler: Path) -> set[int]:
    """The lines of one handler, if they are plain TOML with no template action among them."""
    within = [index for index, line in enumerate(lines) if line.table[:5] == handler and not _is_remark(line)]
    while within and lines[within[-1]].text.strip("{}- \t\r\n") == "end":  # it closes a block around the handler
        within.pop()
    for index in within:
        if lines[index].path is None:
            _unsafe(path, index, f"the handler {handler[-1]} is not plain TOML")
    return set(within)


def _reset_template(path: str, text: str, owners: Owners) -> str:
    lines = schema.template_lines(text)
    gone: set[int] = set()
    for handler, binary in schema.template_handlers(lines).items():
        if owner_of(binary) == HOST and handler[-1] not in ORDINARY:
            gone |= _handler_lines(path, lines, handler)
    has_runc = '"base"' in text or any(line.table[3:5] == ("runtimes", "runc") for line in lines)
    kept = []
    for index, line in enumerate(lines):
        is_default = line.path is not None and line.path[-1] == "default_runtime_name"
        if index in gone or (line.table[4:5] == ("runc",) and owner_of(line.value) == HOST):
            continue
        if is_default and line.value not in ORDINARY and owners.is_host(str(line.value)):
            if not has_runc:
                _unsafe(path, index, "the template defines no handler runc to take over as the default")
            edited = toml_edit.edited(line.text, ("default_runtime_name",), "runc")
            kept.append(edited or _unsafe(path, index, "the line with the default runtime can't be edited"))
            continue
        if not _is_remark(line) and _names_host_toolkit(line):
            _unsafe(path, index, "NVIDIA's runtime is named outside a plain handler table")
        kept.append(line.text)
    return "".join(kept)


def _names_host_toolkit(line: TemplateLine) -> bool:
    words = line.text.replace("'", '"').split('"')
    if line.path is None and "default_runtime_name" in line.text:
        return any(map(schema.is_nvidia_name, words))
    return not line.text.lstrip().startswith("[") and any(owner_of(word) == HOST for word in words)


def restore(source: Source, saved: str, now: str, owners: Owners) -> str:
    """`now` with the lines that a reset takes from `saved`."""
    base = reset(source, saved, owners)
    if base == saved or reset(source, now, owners) != now:  # nothing to bring back, or it is back already
        return now
    if base == now:
        return saved
    if source.kind == "rancher":
        return with_rancher_default(source.path, now, rancher_default(source.path, saved))
    old, theirs, merged = (text.splitlines(keepends=True) for text in (base, saved, now))
    blocks = difflib.SequenceMatcher(None, old, merged, autojunk=False).get_matching_blocks()
    moved = {block.a + n: block.b + n for block in blocks for n in range(block.size)}
    for tag, start, end, first, last in reversed(difflib.SequenceMatcher(None, old, theirs, False).get_opcodes()):
        if tag == "equal":
            continue
        # Lines go back in front of the line that followed them, so that no new key lands in their table.
        anchors = [moved.get(n, len(merged) if n == len(old) else None) for n in range(start, max(end, start + 1))]
        at = anchors[0]
        if at is None or anchors != list(range(at, at + len(anchors))):
            raise Refusal(
                "runtime-restore-conflict",
                f"{source.path} was edited in the very lines that held NVIDIA's entries.",
                [f"Line {first + 1} of the saved {source.path}"],
                "Copy NVIDIA's entries from the saved file by hand, and run again.",
            )
        if at and not merged[at - 1].endswith("\n"):
            merged[at - 1] += "\n"
        merged[at : at + end - start] = theirs[first:last]
    return "".join(merged)

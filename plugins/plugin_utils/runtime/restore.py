# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""state=restored: the saved files, or their NVIDIA entries in files that were edited since."""

from __future__ import annotations

import copy
import fnmatch
import posixpath

from ...module_utils._host.runtime import layouts, schema
from ...module_utils._host.runtime.model import HOST, OPERATOR, Source
from ...module_utils._host.runtime.reader import imports_of
from ...module_utils._host.runtime.schema import dig
from . import entries, lines
from .documents import STRUCTURED, Data, drop, leaves, parse, put, render
from .plan import MICROK8S_DEFAULT, Owners, Setup, Texts

# The toolkit adds and removes these imports for its drop-in.
_TOOLKIT_IMPORTS = ("conf.d/*.toml", "config.d/*.toml")


def plan_restore(now: Setup, then: Setup, saved: Texts) -> Texts:
    """`then` is the node as it would be with the saved files in place."""
    wanted: Texts = {hook["path"]: None for hook in now.runtime["hooks"] if hook["owner"] == OPERATOR}
    wanted |= {path: None for path in layouts.OPERATOR_RUNTIMES if path in now.texts}
    sources = {source.path: source for source in (*then.sources, *now.sources)}
    wanted |= {path: None for path, source in sources.items() if path not in saved and _is_operators(now, source)}
    staying = [path for path in now.paths("containerd") if path not in wanted and path not in saved]
    for path, source in sources.items():
        old, text = saved.get(path), now.texts.get(path)
        if source.kind in STRUCTURED:
            if old is not None or path not in wanted:
                wanted[path] = _restore_document(source, old, now, then, staying)
        elif old is not None and source.kind not in lines.KINDS:
            wanted[path] = old
        elif old is not None and old != text:
            owners = _saved_owners(then, source)
            if text is not None:
                wanted[path] = lines.restore(source, old, text, owners)
            elif lines.reset(source, old, owners) != old:
                wanted[path] = old
    return wanted


def _saved_owners(then: Setup, source: Source) -> Owners:
    """A generated config isn't saved, and today's says nothing of who owned a handler then."""
    generated = {
        handler["name"] for handler in then.runtime["handlers"] if handler["file"] not in then.runtime["config_files"]
    }
    owners = {
        name: by for name, by in then.owners(source.service).by_name.items() if by == HOST or name not in generated
    }
    return Owners(owners | {MICROK8S_DEFAULT: HOST})


def _is_operators(now: Setup, source: Source) -> bool:
    """The drop-in of the operator's toolkit. It is the operator's as a whole, with its copy of the other settings."""
    if source.kind not in STRUCTURED or "nvidia" not in posixpath.basename(source.path):
        return False
    data = parse(source.kind, now.texts.get(source.path))
    return bool(entries.handlers_of(schema.section_of(source.kind, data), data, OPERATOR))


def _restore_document(source: Source, old: str | None, now: Setup, then: Setup, staying: list[str]) -> str | None:
    text = now.texts.get(source.path)
    saved, current = parse(source.kind, old), parse(source.kind, text)
    owners = _saved_owners(then, source)
    if text is None:
        needed = entries.host_entries(source.kind, saved, owners) or source.path == then.runtime["config_path"]
        return old if needed else None
    if old == text or (old is not None and _is_operators(now, source)):
        return old
    merged = _without_operator(source, current, saved, now)
    for key in entries.host_entries(source.kind, saved, owners):
        put(merged, _moved(source.kind, key, saved, current), dig(saved, key))
    for pattern in saved.get("imports", []):
        if pattern.endswith(_TOOLKIT_IMPORTS) and pattern not in merged.get("imports", []):
            merged["imports"] = [*merged.get("imports", []), pattern]
    if old is not None and _comments(text) <= _comments(old) and _says_the_same(source, merged, saved, then, staying):
        return old
    return render(source.kind, source.path, text, merged)


def _without_operator(source: Source, current: Data, saved: Data, now: Setup) -> Data:
    data = copy.deepcopy(current)
    section, saved_section = (schema.section_of(source.kind, each) for each in (current, saved))
    kept = entries.handlers_of(saved_section, saved, OPERATOR)
    for added in entries.handlers_of(section, current, OPERATOR):
        if added not in kept:
            drop(data, section.handler_path(added))
    name, earlier = section.default(current), saved_section.default(saved)
    if name is None or now.owners(source.service).is_operator(name):
        if earlier:
            put(data, section.default_path, earlier)
        else:
            drop(data, section.default_path)
    return data


def _moved(kind: str, key: schema.Path, saved: Data, current: Data) -> schema.Path:
    """Where an entry belongs now, since the file may have moved on to another config version."""
    old, new = schema.section_of(kind, saved).path, schema.section_of(kind, current).path
    if "version" not in current or key[: len(old)] != old:
        return key
    return new + key[len(old) :]


def _comments(text: str) -> set[str]:
    return {line.partition("#")[2].strip() for line in text.splitlines() if "#" in line}


def _says_the_same(source: Source, merged: Data, saved: Data, then: Setup, staying: list[str]) -> bool:
    """Whether all that differs is the work of a reset or of the operator's toolkit."""
    section = schema.section_of(source.kind, saved)
    data = copy.deepcopy(merged)
    if section.default_path in entries.host_entries(source.kind, saved, _saved_owners(then, source)):
        for name in section.handlers(merged).keys() - section.handlers(saved).keys():
            if _added_by_reset(source.kind, name, section.handlers(merged)[name], saved, then):
                drop(data, section.handler_path(name))
    if "imports" in data:
        data["imports"] = [
            name
            for name, pattern in zip(data["imports"], imports_of(source.path, data), strict=False)
            if name in saved.get("imports", [])
            or not name.endswith(_TOOLKIT_IMPORTS)
            or fnmatch.filter(staying, pattern)
        ]
    if "version" not in saved and schema.section_of(source.kind, data) == section:
        data.pop("version", None)
    return _settings(data) == _settings(saved)


def _settings(data: Data) -> dict[schema.Path, object]:
    # The toolkit turns CDI on: for containerd by enable_cdi, and for Docker as a feature.
    cdi = (("enable_cdi",), ("features", "cdi"))
    return {key: value for key, value in leaves(data) if value != [] and key[-1:] not in cdi and key not in cdi}


def _added_by_reset(kind: str, name: str, handler: Data, saved: Data, then: Setup) -> bool:
    """A reset copies the new default from another file, or makes it from NVIDIA's handler."""
    section = schema.section_of(kind, saved)
    known: Data = {}
    for data in (parse(kind, then.text(path)) for path in then.paths(kind)):
        for key, value in leaves(schema.section_of(kind, data).handlers(data)):
            put(known, key, value)
    made = entries.ordinary_copy(section, section.handlers(saved).get(section.default(saved) or "") or {})
    inherited = entries.ordinary_copy(section, known.get(section.default(saved) or "", {}))
    candidates = [known[name]] if name in known else [made, inherited] if name == "runc" else []
    return any(_settings(handler) == _settings(candidate) for candidate in candidates)

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Judging an object by its CRD before the API server has that CRD, or would drop a field in silence."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from .api import Object

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}


def spec_schema(crd: Object) -> Object:
    stored = next(version for version in crd["spec"]["versions"] if version["storage"])
    return stored["schema"]["openAPIV3Schema"]["properties"]["spec"]


def field_schema(schema: Object, path: str) -> Object | None:
    for key in path.split("."):
        if key not in schema.get("properties", ()):
            return None
        schema = schema["properties"][key]
    return schema


def schema_problems(schema: Object, value: Any, path: str) -> Iterator[str]:
    """No message quotes a value: it may be a credential."""
    allowed = (int, str) if schema.get("x-kubernetes-int-or-string") else _TYPES.get(schema.get("type", ""))
    if allowed and type(value) not in allowed:
        advice = " Put it in quotes." if str in allowed and isinstance(value, (int, float)) else ""
        yield f"{path} must be of the type {schema.get('type', 'integer or string')}.{advice}"
    elif "enum" in schema and value not in schema["enum"]:
        yield f"{path} must be one of {', '.join(map(str, schema['enum']))}."
    elif "minimum" in schema and value < schema["minimum"]:
        yield f"{path} must be at least {schema['minimum']}."
    elif isinstance(value, list):
        for index, entry in enumerate(value):
            yield from schema_problems(schema.get("items", {}), entry, f"{path}[{index}]")
    elif isinstance(value, dict) and allowed:
        yield from _field_problems(schema, value, path)


def _field_problems(schema: Object, value: Object, path: str) -> Iterator[str]:
    known = schema.get("properties", {})
    for key, entry in value.items():
        if below := known.get(key, schema.get("additionalProperties")):
            yield from schema_problems(below, entry, f"{path}.{key}")
        elif key not in known and not schema.get("x-kubernetes-preserve-unknown-fields"):
            hint = "".join(f" Is it {near}?" for near in get_close_matches(str(key), known, 1))
            yield f"{path}.{key} isn't a field of this operator release.{hint}"
    for key in schema.get("required", ()):
        if key not in value and "default" not in known.get(key, ()):
            yield f"{path}.{key} is missing."


def with_defaults(schema: Object, value: Any) -> Any:
    """As the API server would store it."""
    if isinstance(value, list):
        return [with_defaults(schema.get("items", {}), entry) for entry in value]
    if not isinstance(value, dict):
        return value
    known = schema.get("properties", {})
    filled = {**{key: below["default"] for key, below in known.items() if "default" in below}, **value}
    return {key: with_defaults(known.get(key, {}), entry) for key, entry in filled.items()}

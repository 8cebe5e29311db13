# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""NVIDIA's entries in one parsed file."""

from __future__ import annotations

import copy

from ...module_utils._host.runtime import schema
from ...module_utils._host.runtime.model import HOST, owner_of
from ...module_utils._host.runtime.schema import Path, Section, dig
from .documents import Data, drop
from .plan import Owners

# A handler of such a name is the runtime's own, also where someone has pointed it at NVIDIA's binary.
ORDINARY = ("runc", "crun")


def sections(kind: str, data: Data) -> list[Section]:
    """The section that counts, and those of other config versions that the file has too."""
    others = [s for s in schema.CONTAINERD.values() if kind == "containerd" and schema.table(data, s.path)]
    return list(dict.fromkeys([schema.section_of(kind, data), *others]))


def handlers_of(section: Section, data: Data, owner: str) -> list[str]:
    return [name for name, handler in section.handlers(data).items() if owner_of(section.binary(handler)) == owner]


def handler_entries(section: Section, data: Data, owner: str) -> list[Path]:
    """The paths to delete, so that no handler runs that owner's binary."""
    paths = []
    for name in handlers_of(section, data, owner):
        at = section.handler_path(name)
        binaries = [(*at, *key) for key in section.binary_keys if owner_of(dig(data, (*at, *key)))]
        paths += binaries if name in ORDINARY and section is not schema.DOCKER else [at]
    return paths


def legacy_entries(data: Data) -> list[Path]:
    return [path for path in schema.LEGACY_BINARIES if owner_of(dig(data, path)) == HOST]


def default_is_hosts(section: Section, data: Data, owners: Owners) -> bool:
    """Whether this file names as the default a handler that goes with the host's toolkit."""
    name = section.default(data)
    if name is None or name in ORDINARY:
        return False
    handler = section.handlers(data).get(name)
    if section.binary(handler):
        return owner_of(section.binary(handler)) == HOST
    return owners.is_host(name)


def host_entries(kind: str, data: Data, owners: Owners) -> list[Path]:
    paths = legacy_entries(data)
    for section in sections(kind, data):
        paths += handler_entries(section, data, HOST)
        # A file may add options to a handler whose binary another file names.
        partial = (name for name, handler in section.handlers(data).items() if not section.binary(handler))
        paths += [section.handler_path(n) for n in partial if n not in ORDINARY and owners.by_name.get(n) == HOST]
        if default_is_hosts(section, data, owners):
            paths.append(section.default_path)
    return paths


def ordinary_copy(section: Section, handler: Data) -> Data:
    """A runc handler with another's options, above all its cgroup driver."""
    plain = copy.deepcopy(handler)
    for key in section.binary_keys:
        drop(plain, key)
    return {"runtime_type": "io.containerd.runc.v2"} | {
        key: value for key, value in plain.items() if value not in ({}, "")
    }

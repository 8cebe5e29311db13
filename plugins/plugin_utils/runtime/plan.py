# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the planners get, and how they refuse."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...module_utils._host.runtime.model import HOST, OPERATOR, Problem, Source
from ...module_utils._host.runtime.schema import is_nvidia_name
from ...module_utils._host.runtime.transfer import decode

Texts = dict[str, str | None]  # by path; None is no file
HANDLER = "nvidia"
MICROK8S_DEFAULT = "${RUNTIME}"  # the placeholder in its template


class Refusal(Exception):
    def __init__(self, problem_id: str, summary: str, evidence: list[str], fix: str) -> None:
        super().__init__(summary)
        self.problem = Problem(problem_id, summary, evidence, fix)


def to_text(content: bytes | None) -> str | None:
    return None if content is None else content.decode("utf-8-sig", "surrogateescape")


def to_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("utf-8", "surrogateescape")


@dataclass(frozen=True)
class Owners:
    """Who owns each NVIDIA handler of one daemon, after all its files are merged."""

    by_name: dict[str, str]

    def is_host(self, name: str | None) -> bool:
        """Also true of a default that names a handler of NVIDIA's which is gone."""
        return self.by_name[name] == HOST if name in self.by_name else is_nvidia_name(name)

    def is_operator(self, name: str | None) -> bool:
        return self.by_name.get(name or "") == OPERATOR


@dataclass(frozen=True)
class Setup:
    """A runtime and its files, now or as they were saved."""

    runtime: dict[str, Any]
    sources: list[Source]
    texts: Texts

    @classmethod
    def from_reply(cls, view: dict[str, Any], files: dict[str, str | None]) -> Setup:
        texts = {path: to_text(decode(content)) for path, content in files.items()}
        return cls(view["runtime"], [Source(**source) for source in view["sources"]], texts)

    def text(self, path: str) -> str:
        return self.texts.get(path) or ""

    def paths(self, kind: str) -> list[str]:
        return [source.path for source in self.sources if source.kind == kind]

    def owners(self, service: str | None) -> Owners:
        daemon = self.runtime if service == self.runtime["service"] else self.runtime["docker"]
        owners = Owners({handler["name"]: handler["owner"] for handler in daemon["handlers"]} if daemon else {})
        if self.runtime["distribution"] == "microk8s" and owners.is_host(self.runtime["default_handler"]):
            return Owners(owners.by_name | {MICROK8S_DEFAULT: HOST})
        return owners

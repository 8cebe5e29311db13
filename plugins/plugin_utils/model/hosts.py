# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""An inventory host, what was read from it, and which Node it is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..kube.errors import ClusterError
from .facts import Facts, Rehearsal, from_json
from .node import Node, nvidia_resources


@dataclass(frozen=True)
class Host:
    name: str
    node: str | None = None  # None: no Node matches, or no cluster was read
    address: str = ""
    facts: Facts = field(default_factory=Facts)
    error: str = ""  # why it wasn't read
    rehearsal: Rehearsal = field(default_factory=Rehearsal)
    expected_resources: dict[str, int] | None = None
    second_reboot: bool | None = None  # None: the plan decides
    settings: dict[str, Any] = field(default_factory=dict)  # its values of the variables that hold for the cluster

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Host:
        return cls(
            name=given["name"],
            node=given.get("node") or None,
            address=given.get("address") or "",
            facts=Facts.parse(given.get("facts") or {}),
            error=given.get("error") or "",
            rehearsal=from_json(Rehearsal, given.get("rehearsal") or {}),
            second_reboot=given.get("second_reboot"),
            settings=given.get("settings") or {},
            expected_resources=parse_expected_resources(given.get("expected_resources"), given["name"]),
        )

    @property
    def has_host_driver(self) -> bool:
        return self.facts.install_method in ("apt", "runfile", "mixed")

    @property
    def has_lost_snapshot(self) -> bool:
        """Whether it has none that could be restored."""
        damaged = any(problem.id == "snapshot-damaged" for problem in self.rehearsal.problems)
        return damaged or self.rehearsal.exists is False or not (self.rehearsal.exists or self.facts.snapshot)

    @property
    def pauses_kernel_upgrades(self) -> bool:
        return bool(self.facts.snapshot and self.facts.snapshot.kernel_upgrades_paused)

    @property
    def driver_version(self) -> str | None:
        versions = self.facts.versions
        return versions.loaded or versions.on_disk or versions.library


def parse_expected_resources(given: Any, host: str) -> dict[str, int] | None:
    if not given:
        return None
    valid = isinstance(given, Mapping) and all(
        str(name).startswith("nvidia.com/") and str(count).isdigit() for name, count in given.items()
    )
    if not valid or not nvidia_resources(given):
        raise ClusterError(f"gpu_expected_resources of {host} is {given!r}. Write it like {{nvidia.com/gpu: 8}}.")
    return nvidia_resources(given)


def match_nodes(hosts: Iterable[Host], nodes: Mapping[str, Node]) -> list[Host]:
    """By gpu_node_name, else boot ID, name, short name or address. A match is no proof: the findings check that."""
    index: dict[tuple[str, str], set[str]] = defaultdict(set)
    for node in nodes.values():
        index["boot", node.boot_id].add(node.name)
        index["name", node.name].add(node.name)
        index["short", _short(node.name)].add(node.name)
        for address in node.addresses:
            index["address", address].add(node.name)

    def find(host: Host) -> str | None:
        if host.node:
            return host.node if host.node in nodes else None
        clues = (
            ("boot", host.facts.boot_id or ""),
            ("name", host.name.lower()),
            ("address", host.address or host.name),
            ("short", _short(host.facts.hostname or host.name)),
        )
        return next((min(index[clue]) for clue in clues if clue[1] and len(index.get(clue, ())) == 1), None)

    return [replace(host, node=find(host)) for host in hosts]


def without(hosts: Iterable[Host], skipped: Collection[str]) -> list[Host]:
    return [host for host in hosts if host.name not in skipped and host.node not in skipped]


def _short(name: str) -> str:
    return name if name.replace(".", "").isdigit() else name.lower().partition(".")[0]

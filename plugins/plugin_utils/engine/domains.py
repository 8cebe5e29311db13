# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Failure domains: which nodes are in each, how many of them may be down, and which are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ..kube import paths
from ..kube.api import Api
from ..model.lookup import some
from ..model.node import Node, gpu_resources
from ..state.turns import unavailable_limit

BLOCKED = "its domain has no room"


@dataclass
class Domains:
    """Without a key there are none, and nothing is limited."""

    key: str = ""
    of: dict[str, str | None] = field(default_factory=dict)  # by node; None: it lacks the label
    limits: dict[str | None, int] = field(default_factory=dict)
    down: set[str] = field(default_factory=set)

    @classmethod
    def among(cls, nodes: Iterable[Node], key: str, setting: str, set_aside: Collection[str]) -> Domains:
        members = defaultdict(list)
        for node in nodes if key else ():
            members[node.labels.get(key)].append(node)
        counted = [node for group in members.values() for node in group if node.name not in set_aside]
        variable = "gpu_max_unavailable_per_domain"
        return cls(
            key=key,
            of={node.name: node.labels.get(key) for node in counted},
            limits={domain: unavailable_limit(setting, len(group), variable) for domain, group in members.items()},
            down={node.name for node in counted if is_down(node)},
        )

    def neighbours(self, name: str, among: Iterable[str]) -> set[str]:
        """Those of them that share the node's domain."""
        return {
            other
            for other in among
            if other != name and {name, other} <= self.of.keys() and self.of[other] == self.of[name]
        }

    def has_room_for(self, name: str, taken: Iterable[str]) -> bool:
        """`taken` are the nodes that we are at work on. One that is down already costs its domain nothing more."""
        away = self.neighbours(name, taken if name in self.down else (*taken, *self.down))
        return name not in self.of or len(away) < self.limits[self.of[name]]

    def look_again(self, api: Api, name: str) -> None:
        """Reads which nodes are down in this node's domain."""
        if name in self.of:
            selector = f"!{self.key}" if self.of[name] is None else f"{self.key}={self.of[name]}"
            nodes = map(Node.parse, api.items(paths.NODES, labelSelector=selector))
            now = {node.name for node in nodes if node.name in self.of and is_down(node)}
            self.down = (self.down - {name} - self.neighbours(name, self.down)) | now

    def why_blocked(self, name: str) -> str:
        domain = f"no {self.key}" if self.of[name] is None else f"{self.key}={self.of[name]}"
        return f"{BLOCKED} ({domain}); down: {some(sorted(self.neighbours(name, self.down)))}"


def is_down(node: Node) -> bool:
    return node.cordoned or not node.ready or not gpu_resources(node.allocatable)

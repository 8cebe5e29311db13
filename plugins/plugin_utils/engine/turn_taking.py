# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Taking a node out of service and putting it back. Every rolling operation does it this way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ..cluster.drain import CalledOff, drain, is_drained
from ..cluster.eviction import DrainPolicy
from ..cluster.fence import Labels
from ..cluster.node_update import read_node, update_node
from ..cluster.survey import is_stale
from ..kube import paths
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.node import Node
from ..state import labels as label
from ..state.record import NodeRecord
from ..state.turns import Turn, claim_turn, read_turns, release_turn


@dataclass(frozen=True)
class Pace:
    limit: int = 1
    set_aside: tuple[str, ...] = ()
    drain: DrainPolicy = field(default_factory=DrainPolicy)


def take_out(
    api: Api,
    node: Node,
    claim: Turn,
    pace: Pace,
    say: Callable[[str], None],
    drains: bool = True,
    objection: Callable[[bool], str] = lambda _busy: "",
) -> Turn:
    """Claims the node's turn, cordons it and drains it. If that fails and the node is whole, it goes back to serve."""
    turn = claim_turn(api, node.name, claim, pace.limit, pace.set_aside)
    update_node(api, node.name, cordoned=True)
    whole = is_whole(node, turn)
    try:
        if drains:  # no objection counts for a node that is half done
            drain(api, node.name, pace.drain, say, pace.limit, pace.set_aside, objection if whole else lambda _busy: "")
    except ClusterError as error:
        if not whole:
            raise ClusterError(str(error)) from None
        put_back(api, node.name)
        if isinstance(error, CalledOff):
            raise
        raise ClusterError(f"{error}\nThe host is untouched, and the node's cordon is as it was.") from None
    return turn


def release_untouched(api: Api, since: float) -> None:
    """Lets the nodes serve again that were cordoned since then, and on which no work has begun."""
    for name, turn in read_turns(api).items():
        if turn.since >= since and is_whole(read_node(api, name), turn):
            put_back(api, name)


def is_whole(node: Node, turn: Turn) -> bool:
    return not turn.touched and node.phase not in label.OUT_OF_SERVICE


def keep_drained(api: Api, name: str, pace: Pace, say: Callable[[str], None]) -> None:
    """Cordons and drains a node that someone has opened during its turn."""
    node = read_node(api, name)
    if name not in read_turns(api):
        update_node(api, name, cordoned=True)
        raise ClusterError(f"{name} has lost its turn. It is cordoned now.")
    if not (node.cordoned and is_drained(api, name)):
        say(f"{name} was opened during its turn, and is cordoned and drained again.")
        update_node(api, name, cordoned=True)
        drain(api, name, pace.drain, say, pace.limit, pace.set_aside)


def put_back(api: Api, name: str, labels: Labels | None = None, record: NodeRecord | None = None) -> bool:
    """The turn goes last: while it stands, the next run knows whether the node was cordoned before."""
    turn = read_turns(api).get(name)
    if turn is None and not labels:
        return False
    # Without a turn, nobody knows whose cordon it is, so it stays.
    update_node(api, name, labels, record, cordoned=turn.was_cordoned if turn else None)
    release_turn(api, name)
    return True


def forget_stale_turns(api: Api) -> None:
    for name, turn in read_turns(api).items():
        found = api.find(f"{paths.NODES}/{name}")
        if is_stale(turn, Node.parse(found) if found else None):
            release_turn(api, name)

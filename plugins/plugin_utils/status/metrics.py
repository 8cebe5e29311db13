# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A status as metrics."""

from __future__ import annotations

from collections.abc import Iterator

from ..reports import Metric
from ..reports.model import Document

_INFO = {"status": "status", "phase": "phase", "driver": "driver_after", "owner": "driver_owner", "kernel": "kernel"}
_SWITCHES = {
    "in_service": "Whether the node is Ready, uncordoned and in no turn, and offers all its GPUs.",
    "cordoned": "Whether the node is cordoned.",
    "way_back": "Whether the node, which has left its host driver, can be rolled back.",
}


def status_metrics(document: Document) -> Iterator[Metric]:
    yield from _of_the_cluster(document["cluster"])
    rows = document["nodes"]
    yield Metric(
        "node_info",
        "Where the node stands, and the driver and kernel that it runs.",
        [({"node": row["node"], **{name: row[key] for name, key in _INFO.items()}}, 1) for row in rows],
    )
    yield Metric(
        "node_gpus",
        "The GPUs that the node offers. A MIG slice or a time-sliced replica counts as one.",
        [({"node": row["node"]}, sum(row["resources_after"].values())) for row in rows],
    )
    for key, text in _SWITCHES.items():
        yield Metric(f"node_{key}", text, [({"node": row["node"]}, row[key]) for row in rows if row[key] is not None])


def _of_the_cluster(cluster: Document) -> Iterator[Metric]:
    yield Metric("cluster_readable", "Whether status could list the Nodes.", [({}, bool(cluster))])
    if "lease" in cluster:
        at_work = bool(cluster["lease"] and cluster["lease"]["at_work"])
        yield Metric("run_at_work", "Whether a run holds the lease and renews it.", [({}, at_work)])
    if "migration" in cluster:
        yield Metric("migration_open", "Whether a migration is unfinished.", [({}, cluster["migration"] == "open")])
    if "plugin_change" in cluster:
        unfinished = cluster["plugin_change"] is not None
        yield Metric(
            "plugin_change_open", "Whether a change of the standalone plugin is unfinished.", [({}, unfinished)]
        )
    yield Metric(
        "turn_start_timestamp_seconds",
        "When the node's open turn began, in Unix time.",
        [({"node": turn["node"], "operation": turn["operation"]}, turn["since"]) for turn in cluster.get("turns", ())],
    )
    yield Metric(
        "node_held",
        "1 for each node that is held back from the operator's upgrade controller.",
        [({"node": name}, 1) for name in cluster.get("holds", ())],
    )

"""The migration record of 5,000 nodes fits, with a real API server as the judge of each object's size."""

import json
from dataclasses import replace

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.enrolment import Known, plan_enrolments
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.node_update import stamped, update_node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import Cluster
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.node import Node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import encode
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn, claim_turn, read_turns
from bench import objects

NAMES = [f"gpu-{number:04}".ljust(63, "x") for number in range(5000)]  # the longest that a hostname label takes


def last_record(names):
    node = Node.parse(objects.node(names[-1]))
    cluster = Cluster(nodes={name: replace(node, name=name) for name in names})
    enrolments = plan_enrolments(cluster, dict.fromkeys(names, Known(driver="570.172.08")), "operator")
    assert [enrolment.node for enrolment in enrolments] == names
    return enrolments[-1].record


def test_a_nodes_record_stays_small_however_many_there_are(api_server):
    record = last_record(NAMES)
    assert record == last_record(NAMES[-3:])
    for event in ("cordoned", *labels.OUT_OF_SERVICE, "in-service"):
        record = stamped(record, event)

    api = api_server.api()
    api.create(paths.NODES, objects.node(NAMES[-1]))

    assert update_node(api, NAMES[-1], record=record).record == record
    assert len(encode(record)) < 1024


def test_every_node_can_hold_a_turn_at_once(api_server):
    api, turn = api_server.api(), Turn("rollback", False, 1798175750.5)
    path = paths.of("configmaps", "kube-system", "gpuops-nvidia-turns")
    claim_turn(api, NAMES[0], turn, len(NAMES), ())
    stored = json.loads(api.get(path)["data"]["turns.json"])
    stored["turns"] = dict.fromkeys(NAMES[:-1], stored["turns"][NAMES[0]])  # claiming each would take minutes
    api.patch(path, {"data": {"turns.json": json.dumps(stored)}})

    claim_turn(api, NAMES[-1], turn, len(NAMES), ())

    assert read_turns(api) == dict.fromkeys(NAMES, turn)

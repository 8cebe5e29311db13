# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Lending the host's CDI hook to the operator's plugin, on a node that still has the host's toolkit.

Once the operator's toolkit is on, a new plugin pod names a hook that only that toolkit installs. A pod makes the link,
since the nodes that wait are also those outside --limit.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ...cluster.node_update import update_node
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.errors import ClusterError
from ...kube.values import lookup
from ...model.node import Node
from ...operator.probes import Probe, run_pod
from ...state import labels as label
from ...state.labels import Phase
from ...state.record import NodeRecord

_AT_ONCE = 4  # the client's pool has no more connections to spare
_SCRIPT = """hook=nvidia-cdi-hook
[ -e /host-bin/$hook ] || [ -L /host-bin/$hook ] || { echo "The host's toolkit has no $hook. Upgrade it."; exit 1; }
ln -sf /usr/bin/$hook /toolkit/$hook"""


def borrows_hook(record: NodeRecord) -> bool:
    return record.served_by == "operator" and label.DEPLOY_TOOLKIT in record.held_back


def lend_hook(api: Api, node: str, values: Object, probe: Probe) -> None:
    """`values` are the operator's effective values, or a ClusterPolicy's spec."""
    if not lookup(values, "cdi.enabled"):
        return
    toolkit = {
        "path": f"{lookup(values, 'toolkit.installDir', '/usr/local/nvidia')}/toolkit",
        "type": "DirectoryOrCreate",
    }
    container = {
        "name": "hook",
        "image": probe.image,
        "command": ["sh", "-c", _SCRIPT],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [
            {"name": "toolkit", "mountPath": "/toolkit"},
            {"name": "bin", "mountPath": "/host-bin", "readOnly": True},
        ],
    }
    volumes = [{"name": "toolkit", "hostPath": toolkit}, {"name": "bin", "hostPath": {"path": "/usr/bin"}}]
    run_pod(
        api, node, "hook", "The pod that links the CDI hook", {"containers": [container], "volumes": volumes}, probe
    )


def lend_to_waiting(api: Api, values: Object, probe: Probe, may_fail: Callable[[str], bool]) -> bool:
    """Says whether any node needed it. One that isn't Ready, or fails and may, gets it from a later run."""

    def lend(node: Node) -> bool:
        if not (node.ready and node.record and borrows_hook(node.record) and not node.record.hook_lent):
            return False
        try:
            lend_hook(api, node.name, values, probe)
        except ClusterError as error:
            if not may_fail(node.name):
                raise ClusterError(f"{error}\nMend the node, or name it in gpu_skip_nodes.") from None
            probe.say(f"{node.name} would lose its GPUs with a new plugin pod. {error}")
            return False
        update_node(api, node.name, record=replace(node.record, hook_lent=True))
        return True

    if not lookup(values, "cdi.enabled"):
        return False
    waiting = map(Node.parse, api.items(paths.NODES, labelSelector=f"{label.PHASE}={Phase.PENDING}"))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return any(list(pool.map(lend, waiting)))

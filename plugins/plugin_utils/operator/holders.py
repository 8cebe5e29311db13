# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finding the pods that hold a GPU open and that no drain moves, without access to the host."""

from __future__ import annotations

import re

from ..cluster.eviction import staying_pods
from ..cluster.node_update import read_pods_on
from ..kube.api import Api
from ..kube.errors import ClusterError, DeadlineError
from ..model.workloads import Pod
from .probes import PodFailed, Probe, run_pod

NOT_DRAINABLE = "gpu-pod-not-drainable"
# After /proc come pairs of a pattern for a pod's cgroup, and its name.
SCRIPT = """proc=$1; shift
for tool in ls uniq cat; do command -v $tool >/dev/null || { echo "The image has no $tool."; exit 2; }; done
holding() {
  ls -l "$proc"/[0-9]*/fd "$proc" | while read -r line; do
    case $line in
    "$proc"/*/fd:) process=${line%/fd:} ;;
    */dev/nvidia[0-9] | */dev/nvidia[0-9][0-9] | */dev/nvidiactl | */dev/nvidia-uvm) echo "$process" ;;
    esac
  done | uniq | while read -r process; do cat "$process/cgroup"; done
}
cgroups=$(holding 2>/dev/null) found=0
while [ $# -gt 0 ]; do
  case $cgroups in *$1*) echo "$2 holds a GPU open"; found=1 ;; esac
  shift 2
done
exit $found"""


def require_no_holders(api: Api, node: str, probe: Probe) -> None:
    """Raises if a pod would keep the operator from unloading its driver after the drain."""
    pods = read_pods_on(api, node)
    staying = staying_pods(pods)
    if NOT_DRAINABLE in probe.waive or not staying or not any(pod.component == "driver" for pod in pods):
        return
    pairs = [word for pod in staying for pattern in _cgroup_patterns(pod) for word in (pattern, pod.title)]
    container = {
        "name": "holders",
        "image": probe.image,
        "command": ["sh", "-c", SCRIPT, "sh", "/proc", *pairs],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "securityContext": {"privileged": True, "runAsUser": 0},  # to see other processes' files
    }
    try:
        run_pod(
            api, node, "holders", "The pod that looks for them", {"hostPID": True, "containers": [container]}, probe
        )
    except (PodFailed, DeadlineError) as error:
        if holders := re.findall(r"\S+ holds a GPU open", str(error)):
            summary = f"On {node}, the driver can't be unloaded, since no drain moves these pods:"
            remedy = f"Keep them off the node until it is done. If you know better, add {NOT_DRAINABLE} to gpu_waive."
            raise ClusterError("\n".join([summary, *dict.fromkeys(holders), remedy])) from None
        probe.say(f"{node}: couldn't look for pods that hold a GPU open. {error}")


def _cgroup_patterns(pod: Pod) -> list[str]:
    """systemd writes a uid's dashes as underscores. Without the kubelet's cgroupsPerQOS, only the container shows."""
    return [f"pod{pod.host_uid.replace('-', '?')}", *(container.id for container in pod.containers if container.id)]

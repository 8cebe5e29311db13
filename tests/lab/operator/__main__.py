"""Run a controller, the stand-in or LAB_OPERATOR_CMD, for as long as the chart's Deployment has a Ready pod."""

import os
import shlex
import sys
import threading

from lab import machine
from lab.control_plane import KUBECONFIG
from lab.operator.cluster import Watched

COMMAND = os.environ.get("LAB_OPERATOR_CMD") or shlex.join([sys.executable, "-m", "lab.operator.controller"])


def _environment(deployment):
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    return {
        **{entry["name"]: entry["value"] for entry in container.get("env", []) if "value" in entry},
        "KUBECONFIG": str(KUBECONFIG),
        "OPERATOR_NAMESPACE": deployment["metadata"]["namespace"],
        "OPERATOR_VERSION": container["image"].rpartition(":")[2],
    }


def _runs(deployment):
    return deployment["spec"]["replicas"] and deployment["status"].get("readyReplicas")


def main():
    changed = threading.Event()
    deployments = Watched("/apis/apps/v1/deployments?labelSelector=app.kubernetes.io/component=gpu-operator", changed)
    started = None
    while True:
        changed.wait(2)
        changed.clear()
        wanted = next(map(_environment, filter(_runs, deployments.items())), None)
        if wanted != started or (wanted and not machine.running("operator")):
            machine.kill("operator")
            if wanted:
                machine.spawn("operator", "sh", "-c", COMMAND, env={**os.environ, **wanted})
            started = wanted


main()

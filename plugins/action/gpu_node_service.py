# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Takes a node out of service for work on its host, and proves it before it serves again."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import Any

from ..plugin_utils.ansible import options as shared
from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.engine.service import Goal, Service
from ..plugin_utils.engine.turn_taking import put_back
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.operator.cuda import pull_cuda_image
from ..plugin_utils.operator.probes import pull_images, run_gpu_pod
from ..plugin_utils.state.turns import read_turns

_CHANGING = ("drained", "in-service", "plugin-restarted")


class ActionModule(ClusterAction):
    MODULE = "gpu_node_service"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        state, name = options["state"], options["node"]
        if self.check_mode:
            return {"changed": state in _CHANGING}
        api = self.connect_to_change()
        service = Service(api, name, shared.timeouts(options["proof"]), shared.probe(api, options["proof"], self.say))
        goal = Goal(**options["goal"])
        if state == "drained":
            return self._drain(service, goal, options)
        if state == "in-service":
            return self._put_back(service, goal, options)
        if state == "pulled":
            pull_images(api, name, [service.probe.image], service.probe)
            pull_cuda_image(api, name, service.probe)
        elif state == "runtime-proven":
            service.wait_for_boot("")
            run_gpu_pod(api, name, None, service.probe)
        else:
            service.restart_plugin()
            busy = service.prove_serving(goal) == "busy"
            reason = "every GPU is in use, so no test pod ran" if busy else ""
            self.this_run.note(name, status=options["outcome"], reason=reason)
        return {"changed": state in _CHANGING}

    def _drain(self, service: Service, goal: Goal, options: dict[str, Any]) -> dict[str, Any]:
        api = service.api
        turn = read_turns(api).get(service.name)
        if turn and turn.operation != options["operation"]:
            raise ClusterError(f"{service.name} is out of service for `{turn.operation}`. Finish that first.")
        node = service.take_out(
            options["operation"],
            shared.pace(api, options["pace"]),
            {**options["work"], "goal": asdict(goal)},
            self.say,
        )
        timeline = {"cordoned": read_turns(api)[service.name].since, "drained": round(time.time(), 1)}
        self.this_run.note(service.name, timeline=timeline)
        return {"changed": True, "boot_id": node.boot_id if node.ready else ""}

    def _put_back(self, service: Service, goal: Goal, options: dict[str, Any]) -> dict[str, Any]:
        turn = read_turns(service.api).get(service.name)
        if turn is None:
            return {"changed": False}
        if turn.operation != options["operation"]:
            raise ClusterError(f"{service.name} is out of service for `{turn.operation}`. Finish that first.")
        if turn.touched:
            service.wait_for_boot(options["boot_id"])
            if goal:
                service.restart_plugin()
                service.prove_drained(goal)
        put_back(service.api, service.name)
        earlier = self.this_run.outcome(service.name).get("timeline", {})
        timeline = {**earlier, "cordoned": turn.since, "in-service": round(time.time(), 1)}
        self.this_run.note(service.name, status=options["outcome"], timeline=timeline, **options["noted"])
        return {"changed": True}

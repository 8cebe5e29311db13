# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The standalone plugin's settings as the operator's values."""

from __future__ import annotations

from ...kube.api import Object
from ...kube.values import env, tree
from ...model.selectors import GPU_TOLERATION
from ...model.sharing import Sharing
from ...model.workloads import DaemonSet, environment

CONFIG_NAME = "gpuops-device-plugin-config"
_CONTROL_PLANE_TOLERATIONS = [
    {"key": f"node-role.kubernetes.io/{role}", "operator": "Exists", "effect": "NoSchedule"}
    for role in ("control-plane", "master")
]


def plugin_values(sharing: Sharing, plugins: list[DaemonSet]) -> Object:
    tolerations = _distinct([GPU_TOLERATION, *(t for p in plugins for t in p.pod_spec.get("tolerations", ()))])
    main: Object = next((c for c in plugins[0].pod_spec["containers"] if c["name"].endswith("plugin-ctr")), {})
    config = {"create": True, "name": CONFIG_NAME, "default": sharing.default_config, "data": sharing.configs}
    mps_root = environment(plugins[0].pod_spec).get("MPS_ROOT")
    return tree(
        {
            "mig.strategy": sharing.mig_strategy,
            "devicePlugin.config": config if sharing.configs else None,
            "devicePlugin.env": env(sharing.variables),
            "devicePlugin.resources": main.get("resources"),
            "devicePlugin.mps.root": None if mps_root == "/run/nvidia/mps" else mps_root,
            "daemonsets.tolerations": tolerations,
            "node-feature-discovery.worker.tolerations": _distinct([*_CONTROL_PLANE_TOLERATIONS, *tolerations]),
        }
    )


def _distinct(entries: list[Object]) -> list[Object]:
    return [entry for index, entry in enumerate(entries) if entry not in entries[:index]]

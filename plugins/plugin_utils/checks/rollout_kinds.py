# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The findings of `install`, `driver_groups` and `upgrade_driver`, and those of the pods that try a node."""

from __future__ import annotations

from ..model.finding import DRIVER, INFO, OPERATOR, WARNING
from ..operator import cuda, trial
from .catalogue import declare

NEEDS_MIGRATION = declare(
    "needs-migration",
    "The nodes serve with software on the hosts, which the operator would run into on all of them at once.",
    "Use `migrate`, which hands them over one at a time. To keep an operator over host drivers as it is, set "
    "gpu_driver_owner=host, and toolkit.enabled in gpu_operator_values as it was.",
    layer=OPERATOR,
)
RELEASE_SKIPPED = declare(
    "chart-release-skipped",
    "NVIDIA supports an upgrade only to the operator's next major release.",
    "Run `install` once for each major release on the way.",
    layer=OPERATOR,
)
CHART_DOWNGRADE = declare(
    "chart-downgrade",
    "The chart is older than the installed one. Its fixes would go, and its CRDs may drop the newer fields.",
    "Unset gpu_operator_chart_version to keep the installed release.",
    layer=OPERATOR,
    waivable=True,
)
DOWNGRADE = declare(
    "driver-downgrade",
    "The run would move a node to an older driver, as after an upgrade that the inventory doesn't know of.",
    "Set gpu_driver_version, or the group's version, to the one that runs. To go back, use `upgrade_driver`.",
    layer=DRIVER,
    waivable=True,
)
VERSION_IGNORED = declare(
    "driver-version-ignored",
    "gpu_driver_version is new, and no node would get it, since every driver group has a version of its own.",
    "Change the groups' versions in gpu_driver_groups, or use `upgrade_driver`. Or unset gpu_driver_version.",
    layer=DRIVER,
    waivable=True,
)
PATCH_LOST = declare(
    "patch-would-be-lost",
    "Someone changed these fields past Helm, and Helm 4 would set them back, on every node at once.",
    "Put them into the release first: in gpu_operator_values, with `install` or `migrate`. Waive this to lose them.",
    layer=OPERATOR,
    waivable=True,
)
PLUGIN_OFF = declare(
    "operator-plugin-off",
    "The operator's device plugin is switched off, and without it no node can be proven.",
    "Use Helm by hand for an operator that leaves the GPUs to another plugin, or to DRA.",
    layer=OPERATOR,
)
DRIVERS_RESTART = declare(
    "drivers-restart",
    "The change restarts drivers.",
    "Nothing to mend: the nodes are drained in turn, gpu_max_unavailable at a time.",
    INFO,
    DRIVER,
)
DRIVER_PULLED = declare(
    "driver-would-be-removed",
    "The change would take the driver from under a running node, with no drain.",
    "Keep the node's group or driver mode, or list the node under the `nodes` of another group. Only `driver_groups` "
    "and `install` can move a node that runs the operator's driver.",
    layer=DRIVER,
)
GROUPS_OVERLAP = declare(
    "groups-overlap",
    "More than one NVIDIADriver would select the node, which stops the operator from working on any of them.",
    "Give the groups different values of one label, or remove the NVIDIADriver that isn't needed.",
    layer=DRIVER,
)
GROUPS_MAY_OVERLAP = declare(
    "groups-may-overlap",
    "A node that comes later could match two groups.",
    "Give the groups different values of one label, such as node.type.",
    WARNING,
    DRIVER,
    harmless="No Node has those labels now. One that had would be refused.",
)
GROUP_EARLY = declare(
    "group-selects-waiting-nodes",
    "A group selects only nodes that aren't handed over yet, so the operator will make and delete its DaemonSet over "
    "and over until the first one is.",
    "Select on a label that the nodes don't have yet, and list them under the group's `nodes`.",
    WARNING,
    DRIVER,
    harmless="That DaemonSet has no pods until the hand-over.",
)
NO_GROUP = declare(
    "node-in-no-group",
    "No driver group selects the GPU node, so the operator gives it no driver.",
    "List it under the `nodes` of a group in gpu_driver_groups, or label it. Or name it in gpu_skip_nodes.",
    layer=DRIVER,
    harmless="It is a warning only while the values ask for groups and none exists. The node had no driver before.",
)
ON_THE_HOST = declare(
    "driver-on-host",
    "The node's driver is on its host, so the operator's driver version means nothing to it.",
    "Change it with `repair`, or hand it to the operator with `migrate`. Or leave it out: gpu_skip_nodes=NODE_NAME.",
    layer=DRIVER,
    harmless="In `install` and `driver_groups` the node gets all the rest, and keeps a driver that works.",
)
CORDONED = declare(
    "node-cordoned",
    "The node is cordoned already, and will stay so. It would stall a rollout that the operator paces by itself.",
    "Nothing is needed for this run. When the node should serve again: kubectl uncordon NODE_NAME",
    WARNING,
    harmless="The node takes its turn like any other, and keeps your cordon.",
)
SKIP_LABEL = declare(
    "node-skips-upgrades",
    "Someone has told the operator not to upgrade this node, so it keeps its driver.",
    "To include it: kubectl label node NODE_NAME nvidia.com/gpu-driver-upgrade.skip-. To leave it out: "
    "gpu_skip_nodes=NODE_NAME.",
    layer=DRIVER,
)
HELD = declare(
    "nodes-held",
    "Some nodes still run their earlier pods, and are held back from the operator's own rollout.",
    "Run the same playbook for them. A driver pod that is deleted meanwhile comes back with the new settings.",
    WARNING,
    DRIVER,
    harmless="They serve as before. If you haven't left them out yourself, an error says why they are behind.",
)
CUDA_FAILED = declare(
    cuda.CUDA_FAILED,
    "A pod sees the GPU, and NVIDIA's CUDA sample fails on it. This shows in a node's proof, not in the plan.",
    "See whether nvidia-uvm is loaded and, with NVSwitches, whether Fabric Manager runs. Waived, only nvidia-smi runs.",
    layer=DRIVER,
    waivable=True,
)
FAILS_ALREADY = declare(
    trial.FAILS_ALREADY,
    "The GPU proof fails on the node before its cordon. This shows in a confirmed run, not in the plan.",
    "Run `diagnose`, and see that nvidia-smi can run in the test image. Waive this if the run is to cure the node.",
    layer=DRIVER,
    waivable=True,
)
ROLLOUT_FAILED = declare(
    "rollout-failed",
    "The settings can't be used, or a step failed for the cluster as a whole.",
    "Remove the cause, and run the same command again.",
)

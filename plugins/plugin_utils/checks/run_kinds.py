# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The findings that the planners and `verify` make themselves.

Declare one here, as `NAME = declare("some-id", "The cause.", "The fix.")`, and make it with
`NAME(node, summary, evidence)`. Declared here, it is in the docs and known to gpu_waive.
"""

from __future__ import annotations

from ..model.finding import DRIVER, HARDWARE, INFO, PLUGIN, RUNTIME, WARNING
from .catalogue import declare

CHART_UNUSABLE = declare(
    "chart-unusable",
    "A Helm chart can't be fetched, or doesn't accept the values.",
    "See the evidence. gpu_operator_chart and gpu_standalone_chart take a repository, an OCI reference or a path.",
    harmless="In a rollback, no node needs the chart. The run fails if the release can't be restored without it.",
)
CHART_VERSION_DIFFERS = declare(
    "chart-version-differs",
    "A migration keeps the installed operator's chart version, and another was asked for.",
    "Unset gpu_operator_chart_version, and change the version with `install` afterwards.",
)
VALUE_CHOSEN = declare(
    "value-chosen",
    "The run sets a value, because the chart's default wouldn't work here.",
    "Nothing. Your own value in gpu_operator_values would win.",
    INFO,
)
DRIVER_VERSION_MISSING = declare(
    "driver-version-missing",
    "No driver version is chosen. The chart's default changes from release to release, so it isn't used.",
    "Set gpu_driver_version, in quotes.",
)
DRIVERS_WOULD_RESTART = declare(
    "drivers-would-restart",
    "The values differ from the release's in a way that restarts the driver on nodes that are serving.",
    "Migrate with the values that the release has, and change them afterwards with `upgrade_driver` or `install`. If a "
    "waiting node can't do without the new ones, run `rollback` first.",
)
OWNER_CHANGED = declare(
    "driver-owner-changed",
    "gpu_driver_owner isn't what the migration on record began with.",
    "Keep the recorded owner, or roll back first. To go on from host to operator, run `discard_snapshots` first.",
)
NODE_IN_FLIGHT = declare(
    "node-in-flight",
    "An earlier run left this node out of service, and this run leaves it out.",
    "Run the playbook that took it out, with the node in --limit. Or set it aside with gpu_skip_nodes=NODE_NAME.",
)
SKIP_UNKNOWN = declare(
    "skip-node-unknown", "gpu_skip_nodes names neither a Node nor an inventory host.", "Correct the name."
)
PLUGIN_CONFIG_MISSING = declare(
    "plugin-config-missing",
    "The standalone plugin's ConfigMap is gone, so its sharing settings can't be carried over.",
    "Create the ConfigMap again.",
)
PLUGINS_DIFFER = declare(
    "plugins-differ",
    "Standalone plugins share GPUs in different ways, and the operator has one plugin for all nodes.",
    "Put the configs into one ConfigMap in the operator's namespace, under the names that they have. In "
    "gpu_operator_values, name it as devicePlugin.config.name, and set devicePlugin.config.default and mig.strategy. "
    "Choose another config per node with the label nvidia.com/device-plugin.config.",
)
MODULE_OPTIONS_DIFFER = declare(
    "module-options-differ",
    "The host's options for the nvidia modules aren't those that the operator will use on every node.",
    "Make the hosts agree. Or put every host's options into a ConfigMap in the operator's namespace, with a key such "
    "as nvidia.conf for each module, and name it as driver.kernelModuleConfig.name in gpu_operator_values.",
    waivable=True,
)
SNAPSHOT_MISSING = declare(
    "snapshot-missing",
    "The node has no rollback snapshot: it was discarded, or the node never served with a host driver.",
    "Leave the node with the operator: gpu_skip_nodes=NODE_NAME.",
)
CHECK_INVALID = declare("check-invalid", "An entry of gpu_checks can't be run.", "Correct it as the evidence says.")
CHECK_FAILED = declare("check-failed", "An entry of gpu_checks doesn't hold.", "See the objects in the evidence.")
NODE_FAILED = declare(
    "node-failed", "A step failed on the node, and the run stopped.", "Remove the cause, then continue or roll back."
)
NOT_VERIFIED = declare(
    "node-not-verified",
    "The node doesn't offer the resources on record, or a pod can't use its GPU.",
    "Run `diagnose`. If the record is what is wrong, give `migrate` the right gpu_expected_resources.",
)
NOT_DONE = declare(
    "node-not-done",
    "The node doesn't end as asked, and no limit, skip list or deadline of yours leaves it out.",
    "Remove the cause, which `diagnose` may name. Or leave it out: gpu_skip_nodes=NODE_NAME.",
)
DOMAIN_BLOCKED = declare(
    "domain-blocked",
    "The node can't have its turn, since as many nodes of its failure domain are down as may be.",
    "Bring back those that are down, or name them in gpu_skip_nodes, and run again.",
)
TOPOLOGY_UNKNOWN = declare(
    "topology-key-unknown",
    "No GPU node has the label that gpu_topology_key names.",
    "Correct the variable, or label the nodes.",
)
HOOK_INVALID = declare(
    "hook-invalid",
    "A file of gpu_hooks is missing, isn't a list of tasks, or has one that would break the run off.",
    "Correct it. In place of `pause`, use `wait_for` with a `timeout`.",
)
NODES_WAITING = declare(
    "nodes-waiting",
    "Some nodes aren't through yet, so the cluster stays as it is between the two states.",
    "Run the same playbook for them.",
    INFO,
)
OPERATOR_KEPT = declare(
    "operator-kept",
    "Every migrated node is rolled back, but the operator stays: it serves nodes that came after it.",
    "Remove those nodes, or give them host drivers and enrol them with `migrate`, and run `rollback` again.",
    WARNING,
    harmless="Every node that was asked for is back, and the later ones keep serving.",
)
SNAPSHOT_NEEDED = declare(
    "snapshot-needed",
    "The node is out of service or has no Node, and its snapshot may be its only way back.",
    "Finish it with `migrate` or roll it back first, or leave it out: gpu_skip_nodes=NODE_NAME.",
)
SNAPSHOT_UNPROVEN = declare(
    "snapshot-node-unproven",
    "The node doesn't pass `verify`, so it may yet need its snapshot.",
    "Run `diagnose`, and cure it or roll it back. Or leave it out: gpu_skip_nodes=NODE_NAME.",
    waivable=True,
)
SNAPSHOT_UNSEEN = declare(
    "snapshot-unseen",
    "The host couldn't be read, so its snapshot can't be discarded.",
    "Make it reachable, or leave it out: gpu_skip_nodes=NODE_NAME.",
)
FOREIGN_TURN = declare(
    "node-in-other-turn",
    "Another playbook took the node out of service, and hasn't finished with it.",
    "Run that playbook again, or set the node aside with gpu_skip_nodes=NODE_NAME.",
)
NO_CURE = declare(
    "repair-has-no-cure",
    "The node is broken in a way that `repair` doesn't cure, so it is left alone.",
    "Run `diagnose`, and follow its fix.",
)
MIG_LOST = declare(
    "mig-layout-would-be-lost",
    "The node offers MIG slices, which don't outlive a reboot, and the broken driver can't say how they are laid out.",
    "If a service makes them at boot, waive this. Otherwise waive it, make them by hand when the run stops at this "
    "node, and run `repair` again.",
    waivable=True,
)
PLUGIN_UNKNOWN = declare(
    "plugin-unknown",
    "The node's GPUs come from a device plugin that isn't NVIDIA's, so no count and no test pod can prove the cure.",
    "Waive this to have only the host proven before the node serves again.",
    layer=PLUGIN,
    waivable=True,
)
SNAPSHOT_TAKEN = declare(
    "snapshot-belongs-to-migration",
    "A change of version needs a snapshot, and the node's belongs to a migration.",
    "Roll the migration back, or give its way back up with `discard_snapshots`.",
)
DRIVER_NOT_WORKING = declare(
    "driver-not-working",
    "The host's driver doesn't work, so nothing above it can.",
    "Run `diagnose` for the cause, and `repair` to cure it.",
    layer=DRIVER,
)
TOOLKIT_UNAVAILABLE = declare(
    "toolkit-unavailable",
    "apt's lists offer no fitting nvidia-container-toolkit.",
    "Set device_plugin_toolkit_repository, or add a repository that has it and run apt-get update.",
    layer=RUNTIME,
)
declare(
    "toolkit-not-installable",
    "apt can't install the toolkit without removing other packages or changing the driver.",
    "Resolve what apt reports, or install the toolkit yourself.",
    layer=RUNTIME,
)
OPERATOR_PLUGIN = declare(
    "operator-plugin-present",
    "The GPU Operator supplies this node's device plugin, and a second one would take its socket.",
    "Keep the operator's. Or fence the node off the operator, and keep the standalone plugin off the operator's nodes "
    "with a nodeSelector in device_plugin_values.",
    layer=PLUGIN,
)
OTHER_PLUGIN = declare(
    "other-plugin-present",
    "Another standalone device plugin runs on the node, and a second one would take its socket.",
    "Remove it, or name it with device_plugin_method, device_plugin_release_name and device_plugin_namespace.",
    layer=PLUGIN,
)
PLUGIN_CANNOT_LAND = declare(
    "plugin-cannot-land",
    "The plugin's node selector or affinity leaves the node out, even with the label nvidia.com/gpu.present=true.",
    "Give the node the labels that they ask for, or change them in device_plugin_values.",
    layer=PLUGIN,
)
PLUGIN_CONFIG = declare(
    "plugin-config-invalid",
    "The plugin wouldn't work with the config that a node would get.",
    "Correct it under config.map in device_plugin_values, or the node's label nvidia.com/device-plugin.config.",
    layer=PLUGIN,
)
PLUGIN_CHANGE_OPEN = declare(
    "plugin-change-unfinished",
    "A change to the standalone plugin hasn't reached every node yet.",
    "Finish it: run `device_plugin` for all nodes, with the method and the release that began it.",
    layer=PLUGIN,
)
MIGRATION_UNFINISHED = declare(
    "migration-unfinished",
    "A migration keeps the standalone plugin off the nodes that it has handed over, and a change could undo that.",
    "Finish the migration, or roll it back.",
    layer=PLUGIN,
)
SETTINGS_DIFFER = declare(
    "settings-differ",
    "A variable that holds for the whole cluster has another value on this host.",
    "Set it once, for all GPU hosts. For a driver version per node group, use gpu_driver_groups.",
)
MIG_UNKNOWN = declare(
    "mig-layout-unknown",
    "The node should offer MIG slices, but its host shows none, so its layout can't be carried over.",
    "Bring the host's driver and its MIG layout back first: see `diagnose` and `repair`.",
)
OPERAND_SWITCHED = declare(
    "operand-switched-off",
    "The values keep the operator from replacing what the migration removes, or contradict gpu_driver_owner.",
    "Take these keys out of gpu_operator_values. To keep the host's driver, set gpu_driver_owner=host.",
)
SHARED_RELEASE = declare(
    "plugin-in-shared-release",
    "The standalone plugin is part of another chart's release. Only its DaemonSets would be removed, and that "
    "release's next upgrade would bring them back.",
    "Waive this refusal, don't upgrade that release during the migration, and switch the plugin off in its values "
    "afterwards.",
    waivable=True,
)
NEW_FAULT = declare(
    "hardware-fault-after-turn",
    "After its turn the node has a hardware fault that wasn't seen before, or that the turn was to cure.",
    "Cure it as the diagnose playbook says, but reboot the drained node by hand. Then run the same command again.",
    layer=HARDWARE,
    waivable=True,
)

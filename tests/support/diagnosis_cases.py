"""For each finding of a diagnosis: a fault that gives it and nothing else, and a near miss that doesn't give it."""

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import driver, logs
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.facts import plain
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis import diagnose, view
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.view import ClusterView
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b

NEWER = "570.195.03"
UPGRADE = {
    "date": "2025-06-16 06:10:12",
    "time": b.BOOTED + 54_000,
    "unattended": True,
    "command": "/usr/bin/unattended-upgrade",
    "from_version": b.DRIVER,
    "to_version": NEWER,
    "completed": True,
    "packages": [{"name": "libnvidia-compute-570", "from_version": b.DRIVER, "to_version": NEWER}],
}
UPGRADED = {
    "mismatch": True,
    "versions__on_disk": NEWER,
    "versions__library": NEWER,
    "kernel__next_module_version": NEWER,
    "smi__status": "mismatch",
    "unattended_upgrades__upgrades": [UPGRADE],
}
UNLOADED = {"versions__loaded": None, "smi__status": "not-loaded"}
SXM = {"nvswitch": 4, "versions__fabric_manager": b.DRIVER, "fabric_manager": {"installed": True, "state": "active"}}
RUNC = {"runtime__default_handler": "runc", "runtime__default_is_nvidia": False}
CRASH = b.container(waiting="CrashLoopBackOff", restarts=269, exit_code=1)
PULL = b.container(waiting="ImagePullBackOff", started=False)
WAIT = b.container(waiting="PodInitializing", started=False)
UNSEEN = b.container(started=False, ready=False)
EMPTY = b.node(offers={})
EMPTY_OPERATOR = b.operator_node(offers={})
TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}
MIXED = {b.GPU: 3, "nvidia.com/mig-1g.10gb": 7}
HUNG = b.workload("train", phase="Pending", containers=[UNSEEN])


def look(*hosts, cluster=None, logs=None, events=None, **changes):
    """`logs` and `events` give a line for each pod's name."""
    logs, events = logs or {}, events or {}
    pod_evidence = {
        f"uid-{name}": view.PodEvidence(
            tuple(events.get(name, "").splitlines()), tuple(logs.get(name, "").splitlines())
        )
        for name in {*logs, *events}
    }
    return diagnose(ClusterView(b.NOW, hosts, cluster, pod_evidence=pod_evidence, **changes))


def on_host(**changes):
    return look(b.host(**changes))


def logged(name, line="NVRM: something"):
    return [{"id": name, "line": line, "details": {}, "count": 1}]


def kernel_says(text):
    """The changes to a host's facts that this kernel log gives."""
    events = plain(logs.parse_kernel_log(text, [gpu["address"] for gpu in b.facts()["gpus"]]))
    return {"kernel_log": events, "kernel_lines": text.splitlines()}


def xid(code, rest="pid=7, name=train", address="0000:01:00"):
    return f"NVRM: Xid (PCI:{address}): {code}, {rest}\n"


def first_gpu(*, others=None, **changes):
    """The changes to a host's facts in which its first GPU differs. `others` is the health of the rest."""
    return {"gpus": [b.gpu(0, **changes), *(b.gpu(index, health=others or {}) for index in range(1, b.GPUS))]}


def sick(**health):
    return first_gpu(health=health)


def blocked(line, source="/etc/modprobe.d/off.conf"):
    return {"module_blocks": plain(driver.parse_module_blocks(source, line))}


def toolkit_config(**settings):
    return {"runtime__toolkit_config": {"path": "/etc/nvidia-container-runtime/config.toml", **settings}}


def cgroups(kubelet, **handlers):
    return {"runtime__kubelet_cgroup_driver": kubelet, "runtime__cgroup_drivers": handlers}


def split(*layouts):
    """For each GPU its MIG instances, or None if it is whole."""
    modes = ({} if layout is None else {"mig_mode": "enabled", "mig_devices": layout} for layout in layouts)
    return {"gpus": [b.gpu(index, **mode) for index, mode in enumerate(modes)]}


def failing(component, container=CRASH, log="", event="", node=EMPTY_OPERATOR, **changes):
    """An operator's node on which one pod fails, and those above it wait."""
    above = list(b.CONTAINERS)[list(b.CONTAINERS).index(component) + 1 :]
    pods = {name: b.operand_pod(name, phase="Pending", containers=[WAIT], **changes) for name in above}
    pods[component] = broken = b.operand_pod(component, containers=[container], **changes)
    cluster = b.operator_cluster(node, operands=b.operand_pods(**pods))
    return look(cluster=cluster, logs={broken.name: log}, events={broken.name: event})


def plugin_says(log, node=EMPTY, **changes):
    plugin = b.plugin_pod(**changes)
    return look(cluster=b.cluster(node, plugin_pods=[plugin]), logs={plugin.name: log})


def without_plugin(node, **changes):
    return look(cluster=b.cluster(node, plugin_pods=[], **changes))


def without_operands(labels, *hosts, operands=(), **changes):
    return look(
        *hosts, cluster=b.operator_cluster(b.operator_node(labels=labels, offers={}), operands=operands, **changes)
    )


def workload_says(log="", event="", **changes):
    cluster = b.cluster(pods=[b.workload("train", **changes)])
    return look(cluster=cluster, logs={"train": log}, events={"train": event})


def nvidia_driver(name, **spec):
    return {"metadata": {"name": name}, "spec": spec}


def rollout(*states, cordoned=(), **changes):
    nodes = [
        b.operator_node(f"gpu-{number}", {label.UPGRADE_STATE: state}, cordoned=number in cordoned)
        for number, state in enumerate(states, 1)
    ]
    return look(cluster=b.operator_cluster(*nodes, **changes))


def mixed_mig(version, *pods):
    return look(cluster=b.cluster(b.node(labels={label.DRIVER_VERSION: version}, offers=MIXED), pods=pods))


def spec(missing):
    return [{"path": "/etc/cdi/nvidia.yaml", "kind": b.GPU, "owner": "host", "missing_paths": missing}]


def controller(container):
    return look(cluster=b.operator_cluster(pods=[b.workload("gpu-operator", gpus=0, containers=[container])]))


def unscheduled(gpus):
    waiting = b.workload("train", "", gpus, phase="Pending", unschedulable="Insufficient memory", containers=[UNSEEN])
    return look(cluster=b.cluster(pods=[waiting]))


def in_state(state):
    return look(cluster=b.operator_cluster(policy={**b.policy(), "status": {"state": state}}))


HEALTHY = look(b.host(), cluster=b.cluster())
SANDBOX = b.container(waiting="ContainerCreating", started=False)
NEEDS_LABEL = b.daemonset(nodeSelector={"accelerator": "nvidia"})
PAUSED = dict.fromkeys((b.DEPLOY_LABELS["plugin"], label.DEPLOY_TOOLKIT), "paused-for-driver-upgrade")
DRIVER_ONLY = [b.operand_pod("driver")]
UNBOUND = first_gpu(driver=None, uuid=None, health=None)
NO_BAR = kernel_says("pci 0000:01:00.0: BAR 1: no space for [mem size 0x2000000000 64bit pref]")
NO_START = kernel_says("NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x24:0x65:1400)")

CASES = {
    "nothing-to-diagnose": (look(), on_host()),
    "cluster-unreachable": (look(b.host(), cluster_error="Can't reach the API server"), on_host()),
    "no-gpu-nodes": (
        without_plugin(b.node(labels={label.PCI: None, label.GPU_PRESENT: None}, offers={})),
        look(cluster=b.cluster()),
    ),
    "host-unreachable": (look(b.host(error="No route to host"), cluster=b.cluster()), HEALTHY),
    "driver-version-mismatch": (on_host(**UPGRADED), on_host(**{**UPGRADED, "mismatch": False, "smi__status": "ok"})),
    "next-boot-no-driver": (
        on_host(kernel__next="6.8.0-45-generic", kernel__next_has_module=False),
        on_host(kernel__next="6.8.0-45-generic"),
    ),
    "kernel-headers-unavailable": (
        look(b.operator_host(kernel__next_headers_available=False), cluster=b.operator_cluster()),
        on_host(kernel__next_headers_available=False),
    ),
    "no-gpu": (look(b.clean_host(gpus=[])), look(b.clean_host(gpus=[], unread={"gpus": "Permission denied"}))),
    "driver-missing": (look(b.clean_host()), look(b.clean_host(gpus=[b.gpu(driver="vfio-pci")]))),
    "driver-not-loaded": (on_host(**UNLOADED), on_host(**UNLOADED, platform="jetson")),
    "gpu-bound-to-nouveau": (on_host(**UNLOADED, gpus=[b.gpu(driver="NovaCore")]), on_host(modules_loaded=["nouveau"])),
    "secure-boot-rejected": (
        on_host(**UNLOADED, kernel_log=logged("signature-rejected")),
        on_host(secure_boot=True, kernel_log=logged("signature-rejected")),
    ),
    "gpu-too-old": (on_host(**UNLOADED, kernel_log=logged("legacy-gpu")), on_host(**UNLOADED)),
    "gpu-module-type": (on_host(**UNLOADED, kernel_log=logged("needs-open")), on_host(**UNLOADED)),
    "gpu-lost": (on_host(kernel_log=logged("gpu-lost"), smi__status="no-devices"), on_host(kernel_log=logged("xid"))),
    "gpu-no-address-space": (on_host(**UNBOUND, **NO_BAR), on_host(**NO_BAR)),
    "gpu-not-initialised": (on_host(**first_gpu(health=None), **NO_START), on_host(**NO_START)),
    "gpu-memory-errors": (on_host(**sick(ecc_uncorrectable=2)), on_host(**sick(ecc_uncorrectable_ever=2))),
    "gpu-memory-failed": (on_host(**sick(remap_failed=True, remap_pending=True)), on_host(**sick(remapped_rows=3))),
    "gpu-recovery-needed": (on_host(**sick(recovery_action="Reset")), on_host(**sick(recovery_action="None"))),
    "gpu-xid": (on_host(**kernel_says(xid(119))), on_host(**kernel_says(xid(31)))),
    "gpu-slowed-down": (on_host(**sick(slowdown=["HW Power Brake Slowdown"])), on_host(**sick(slowdown=[]))),
    "nvlink-down": (
        on_host(**SXM, **first_gpu(health={"nvlinks_up": 0}, others={"nvlinks_up": 18})),
        on_host(**first_gpu(health={"nvlinks_up": 0}, others={"nvlinks_up": 12})),
    ),
    "fabric-not-ready": (
        on_host(**SXM, **sick(fabric_state="In Progress")),
        on_host(**SXM, **sick(fabric_state="Completed", fabric_status="Success")),
    ),
    "driver-module-blocked": (
        on_host(**UNLOADED, **blocked("blacklist nvidia")),
        on_host(**blocked("blacklist nvidia")),
    ),
    "toolkit-config-wrong": (
        on_host(**toolkit_config(no_cgroups=True)),
        look(b.operator_host(**toolkit_config(no_cgroups=True))),
    ),
    "cgroup-drivers-differ": (
        on_host(**cgroups("systemd", nvidia="cgroupfs")),
        on_host(**cgroups("systemd", nvidia="cgroupfs"), runtime__config_version=3),
    ),
    "mig-misconfigured": (on_host(**split([], [])), on_host(**split(["7g.80gb"], None))),
    "inotify-exhausted": (
        plugin_says("failed to create FS watcher: too many open files", containers=[CRASH]),
        plugin_says("accept: too many open files", containers=[CRASH]),
    ),
    "gpu-hardware-fault": (on_host(smi__status="inforom-corrupt"), on_host(smi__status="permission")),
    "driver-unusable": (on_host(smi__status="timeout"), on_host(smi__status="not-run")),
    "vgpu-unlicensed": (on_host(smi__licensed=False), on_host(smi__licensed=True)),
    "fabric-manager-mismatch": (
        on_host(**{**SXM, "versions__fabric_manager": "570.172.07"}, fabric_manager__state="failed"),
        on_host(versions__fabric_manager="570.172.07"),
    ),
    "fabric-manager-missing": (on_host(nvswitch=4), on_host()),
    "fabric-manager-stopped": (on_host(**SXM, fabric_manager__state="inactive"), on_host(**SXM)),
    "driver-owners-compete": (
        on_host(**UPGRADED, install_method="mixed", install_methods=["apt", "operator"]),
        on_host(install_method="mixed", install_methods=["apt", "runfile"]),
    ),
    "unattended-upgrades-uncovered": (on_host(unattended_upgrades__uncovered=["libcuda1"]), on_host()),
    "security-fixes-withheld": (
        on_host(pending={"withheld_fixes": [f"nvidia-driver-570 {NEWER}-0ubuntu1"]}),
        on_host(pending={"withheld_fixes": []}),
    ),
    "reboot-pending": (
        on_host(kernel__installed=[b.KERNEL, "6.8.0-100-generic"]),
        on_host(kernel__installed=["6.8.0-9-generic", b.KERNEL]),
    ),
    "unattended-upgrades-bad-pattern": (on_host(unattended_upgrades__invalid=["*nvidia*"]), on_host()),
    "dpkg-broken": (on_host(dpkg_broken=["nvidia-dkms-570"]), on_host()),
    "toolkit-missing": (
        on_host(**RUNC, toolkit_version=None, runtime__handlers=[]),
        look(b.operator_host()),
    ),
    "toolkit-too-old": (on_host(toolkit_version="1.6.0"), on_host(toolkit_version="1.10.0")),
    "runtime-handler-missing": (
        look(b.operator_host(runtime__handlers=[], runtime__managed_by="Kubespray"), cluster=b.operator_cluster()),
        look(
            b.operator_host(runtime__handlers=[]),
            cluster=b.operator_cluster(policy=b.policy(cdi__nriPluginEnabled=True)),
        ),
    ),
    "runtime-handler-unreached": (
        look(b.host(**RUNC), cluster=b.cluster(EMPTY, plugin_pods=[b.plugin_pod(containers=[CRASH])])),
        look(b.host(**RUNC), cluster=b.cluster(plugin_pods=[b.plugin_pod(runtime_class="nvidia")])),
    ),
    "runtime-binary-missing": (
        on_host(runtime__handlers=[b.handler(binary_exists=False)]),
        on_host(runtime__handlers=[b.handler(), b.handler(name="nvidia-old", binary_exists=False)]),
    ),
    "cdi-spec-stale": (
        on_host(runtime__cdi_specs=spec(["/usr/lib/libcuda.so.550.78"])),
        on_host(runtime__cdi_specs=spec([])),
    ),
    "container-lost-gpus": (workload_says("Failed to initialize NVML: Unknown Error"), workload_says("Unknown Error")),
    "cdi-device-unresolvable": (
        workload_says(event="Failed: unresolvable CDI devices management.nvidia.com/gpu=all", containers=[SANDBOX]),
        workload_says(event="Failed: unresolvable CDI devices example.com/nic=all", containers=[SANDBOX]),
    ),
    "gpu-pod-user-namespace": (
        workload_says(host_users=False, containers=[CRASH]),
        workload_says(host_users=False, containers=[CRASH], gpus=0),
    ),
    "pod-starting": (
        failing("driver", b.container(ready=False), changed=b.JUST_NOW),
        failing("driver", b.container(ready=False)),
    ),
    "driver-image-pull": (failing("driver", PULL), failing("toolkit", PULL)),
    "driver-pod-failing": (failing("driver"), failing("driver", b.container(ready=False), changed=b.JUST_NOW)),
    "driver-in-use": (
        failing("driver", log="Could not unload NVIDIA driver kernel modules, driver is in use"),
        failing("driver", log="Unloading NVIDIA driver kernel modules"),
    ),
    "kernel-without-memory-hotplug": (
        failing("driver", SANDBOX, event="FailedMount: /sys/devices/system/memory/auto_online_blocks is not a file"),
        failing("driver", log="Setting auto_online_blocks"),
    ),
    "toolkit-pod-failing": (failing("toolkit"), failing("driver")),
    "validation-failing": (failing("validator", node=b.operator_node()), failing("plugin")),
    "operand-failing": (
        look(cluster=b.cluster(pods=[b.pod("gfd", component="gfd", containers=[CRASH])])),
        look(cluster=b.cluster(pods=[b.pod("web", containers=[CRASH])])),
    ),
    "plugin-crash-looping": (
        plugin_says("", containers=[CRASH]),
        plugin_says("", b.node(), containers=[b.container(restarts=9)]),
    ),
    "plugin-not-running": (
        plugin_says("", containers=[PULL]),
        plugin_says("", containers=[SANDBOX], created=b.JUST_NOW),
    ),
    "plugin-missing": (without_plugin(EMPTY, daemonsets=()), without_plugin(b.node(), daemonsets=())),
    "plugin-kept-off-by-taint": (
        without_plugin(b.node(offers={}, taints=(TAINT,))),
        without_plugin(b.node(offers={}, taints=({**TAINT, "key": b.GPU},))),
    ),
    "plugin-kept-off-by-label": (
        without_plugin(EMPTY, daemonsets=(NEEDS_LABEL,)),
        without_plugin(b.node(labels={"accelerator": "nvidia"}, offers={}), daemonsets=(NEEDS_LABEL,)),
    ),
    "two-plugins": (
        look(cluster=b.operator_cluster(pods=[b.plugin_pod()])),
        look(cluster=b.operator_cluster(pods=[b.plugin_pod(deleted=b.JUST_NOW)])),
    ),
    "plugin-no-devices": (
        plugin_says("No devices found. Waiting indefinitely."),
        plugin_says("Registered device plugin"),
    ),
    "plugin-not-registered": (
        plugin_says("Registered device plugin for 'nvidia.com/gpu' with Kubelet", b.node(allocatable={})),
        plugin_says("No devices found. Waiting indefinitely.", b.node(allocatable={})),
    ),
    "gpus-unhealthy": (
        look(cluster=b.cluster(b.node(allocatable={b.GPU: 3}), pods=[b.workload("train")])),
        look(cluster=b.cluster(pods=[b.workload("train", gpus=4)])),
    ),
    "gpus-not-offered": (
        look(b.host(), cluster=b.cluster(b.node(offers={b.GPU: 3}))),
        look(b.host(), cluster=b.cluster(b.node(offers={"nvidia.com/gpu.shared": 8}))),
    ),
    "pods-stuck": (
        look(cluster=b.cluster(pods=[HUNG, b.workload("old", deleted=b.LONG_AGO)])),
        workload_says(event="Pulling: Pulling image", phase="Pending", containers=[SANDBOX]),
    ),
    "mixed-mig-hang": (mixed_mig("570.124.06", HUNG), mixed_mig("570.172.08", HUNG)),
    "driver-known-bad": (mixed_mig("570.124.06"), mixed_mig("570.86.15")),
    "gpu-pods-unschedulable": (unscheduled(4), unscheduled(5)),
    "node-not-ready": (
        look(cluster=b.cluster(b.node(ready=False, allocatable={}))),
        look(cluster=b.cluster(b.node(cordoned=True))),
    ),
    "node-out-of-service": (
        without_operands(
            {label.PHASE: "cleaned", label.FENCE: "false"},
            b.clean_host(),
            turns={b.NODE: Turn("migrate", False, b.NOW)},
        ),
        look(cluster=b.operator_cluster(b.operator_node(labels={label.PHASE: "done"}))),
    ),
    "migration-waiting": (
        look(
            b.host(),
            cluster=b.cluster(b.node(labels={label.PHASE: "pending", label.FENCE: "false"}), policy=b.policy()),
        ),
        HEALTHY,
    ),
    "fence-forgotten": (
        without_operands({label.FENCE: "false"}, b.clean_host()),
        look(cluster=b.operator_cluster(b.operator_node(labels={label.FENCE: "true"}))),
    ),
    "nfd-labels-missing": (without_operands({label.PCI: None}, b.clean_host()), without_operands({}, b.clean_host())),
    "driver-pod-missing": (
        without_operands({label.DEPLOY_DRIVER: "pre-installed"}, b.clean_host()),
        without_operands({label.DEPLOY_DRIVER: "pre-installed"}, b.host()),
    ),
    "operands-paused": (
        without_operands(PAUSED, operands=DRIVER_ONLY),
        without_operands({**PAUSED, label.UPGRADE_STATE: "pod-restart-required"}, operands=DRIVER_ONLY),
    ),
    "operator-failing": (controller(CRASH), controller(b.container(restarts=3))),
    "policy-not-ready": (in_state("notReady"), in_state("ready")),
    "second-nfd": (
        look(cluster=b.cluster(daemonsets=(b.nfd_daemonset(), b.nfd_daemonset(metadata={"namespace": "nfd"})))),
        look(cluster=b.cluster(daemonsets=(b.nfd_daemonset(),))),
    ),
    "nvidiadrivers-overlap": (
        look(
            cluster=b.operator_cluster(
                drivers=(nvidia_driver("default"), nvidia_driver("h100", nodeSelector={label.PCI: "true"}))
            )
        ),
        look(cluster=b.operator_cluster(drivers=(nvidia_driver("default", default=True), nvidia_driver("h100")))),
    ),
    "upgrade-failed": (rollout("upgrade-failed", "upgrade-done"), rollout("upgrade-done")),
    "upgrade-stalled": (
        rollout("upgrade-done", "upgrade-required", cordoned=[1]),
        rollout("pod-restart-required", "upgrade-required", cordoned=[1]),
    ),
}

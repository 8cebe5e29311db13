"""The operands' DaemonSets, with the real names, labels and containers but fewer volumes."""

DEPLOY = "nvidia.com/gpu.deploy."
HOST_PATHS = {
    "host-root": ("/", "/host"),
    "run-nvidia": ("/run/nvidia", "/run/nvidia"),
    "device-plugin": ("/var/lib/kubelet/device-plugins",) * 2,
    "cdi-root": ("/var/run/cdi",) * 2,
    "output-dir": ("/etc/kubernetes/node-feature-discovery/features.d",) * 2,
}
AWAIT_TOOLKIT = "trap exit TERM; until [ -f /run/nvidia/validations/toolkit-ready ]; do sleep 0.5; done"


def _with_driver(program, delay=0):
    ready = "/run/nvidia/validations/driver-ready"
    wait = f"until [ -f {ready} ]; do sleep 0.5; done; set -a; . {ready}; sleep {delay}"
    return ["sh", "-c", f"trap exit TERM; {wait}; exec {program}"]


def _container(name, part, command, mounts=(), **env):
    env.update({entry["name"]: entry.get("value", "") for entry in part.get("env") or []})
    node = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    host = [{"name": key, "mountPath": HOST_PATHS[key][1]} for key in ("run-nvidia", *mounts)]
    return {
        "name": name,
        "image": f"{part['repository']}/{part['image']}:{part['version']}",
        "imagePullPolicy": part.get("imagePullPolicy", "IfNotPresent"),
        "command": command,
        "env": [node, *({"name": key, "value": value} for key, value in env.items())],
        "securityContext": {"privileged": True},
        "volumeMounts": host,
    }


def _daemon_set(policy, name, label, init, main, **pod):
    common = policy["daemonsets"]
    used = {mount["name"] for container in (*init, main) for mount in container["volumeMounts"]}
    labels = {**common.get("labels", {}), "app": name, "app.kubernetes.io/managed-by": "gpu-operator"}
    strategy = {"type": common.get("updateStrategy", "RollingUpdate")}
    spec = {
        "nodeSelector": {DEPLOY + label: "true"},
        "priorityClassName": common.get("priorityClassName"),
        "tolerations": common.get("tolerations"),
        "initContainers": init,
        "containers": [main],
        "volumes": [
            {"name": key, "hostPath": {"path": HOST_PATHS[key][0], "type": "DirectoryOrCreate"}} for key in sorted(used)
        ],
        **pod,
    }
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": {"app": name}}, "updateStrategy": strategy, "template": template},
    }


def _mount(daemon_set, path, source):
    pod, name = daemon_set["spec"]["template"]["spec"], path.strip("/")
    pod["volumes"].append({"name": name, **source})
    for container in pod["initContainers"] + pod["containers"]:
        container["volumeMounts"].append({"name": name, "mountPath": path})


def _validation(policy, component, **env):
    command = ["nvidia-validator"]
    return _container(
        f"{component}-validation", policy["validator"], command, ["host-root"], COMPONENT=component, **env
    )


def _gpu_client(policy, name, label, main):
    wait = _container("toolkit-validation", policy["validator"], ["sh", "-c", AWAIT_TOOLKIT])
    return _daemon_set(policy, name, label, [wait], main, runtimeClassName=policy["operator"]["runtimeClass"])


def _with_plugin_config(policy, daemon_set):
    config = policy["devicePlugin"].get("config", {})
    if config.get("name"):
        pod = daemon_set["spec"]["template"]["spec"]
        env = {"CONFIG_FILE_SRCDIR": "/available-configs", "CONFIG_FILE_DST": "/config/config.yaml"}
        env.update(DEFAULT_CONFIG=config.get("default", ""), FALLBACK_STRATEGIES="empty", ONESHOT="true")
        pod["initContainers"].append(
            _container("config-manager-init", policy["devicePlugin"], ["config-manager"], **env)
        )
        pod["containers"][0]["env"].append({"name": "CONFIG_FILE", "value": "/config/config.yaml"})
        _mount(daemon_set, "/available-configs", {"configMap": {"name": config["name"]}})
        _mount(daemon_set, "/config", {"emptyDir": {}})
    return daemon_set


def driver(policy, spec, name, os_tag, selector=None):
    """For the ClusterPolicy's driver section, or for the spec of an NVIDIADriver."""
    manager = {**policy["driver"]["manager"], "env": [], **spec.get("manager", {})}
    rdma = {"GPU_DIRECT_RDMA_ENABLED": "enabled", "USE_HOST_MOFED": "useHostMofed"}
    env = {name: "true" for name, key in rdma.items() if all(map(spec.get("rdma", {}).get, ("enabled", key)))}
    init = _container("k8s-driver-manager", manager, ["driver-manager", "uninstall_driver"], ["host-root"], **env)
    image = {"repository": "nvcr.io/nvidia", "image": "driver", **spec, "version": f"{spec.get('version')}-{os_tag}"}
    main = _container("nvidia-driver-ctr", image, ["nvidia-driver", "init"])
    sign = "/run/nvidia/validations/.driver-ctr-ready"
    started = {"command": ["sh", "-c", f"nvidia-smi && mkdir -p /run/nvidia/validations && touch {sign}"]}
    main["lifecycle"] = {"preStop": {"exec": {"command": ["rm", "-f", sign]}}}
    main["startupProbe"] = {"exec": started, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 600}
    if selector is not None:
        policy = {"daemonsets": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}}
        policy["daemonsets"]["tolerations"] += spec.get("tolerations") or []
        policy["daemonsets"]["priorityClassName"] = spec.get("priorityClassName", "system-node-critical")
    daemon_set = _daemon_set(policy, name, "driver", [init], main, hostPID=True)
    daemon_set["metadata"]["labels"]["app.kubernetes.io/component"] = "nvidia-driver"  # shared with the template
    daemon_set["spec"]["updateStrategy"] = {"type": "OnDelete"}
    others = {"matchLabels": {"app.kubernetes.io/component": "nvidia-driver"}}
    one_per_node = [{"labelSelector": others, "topologyKey": "kubernetes.io/hostname"}]
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": one_per_node}}
    daemon_set["spec"]["template"]["spec"]["affinity"] = apart
    daemon_set["spec"]["template"]["spec"]["nodeSelector"].update(selector or {})
    if options := spec.get("kernelModuleConfig", {}).get("name"):
        _mount(daemon_set, "/drivers", {"configMap": {"name": options}})
    return daemon_set


def _toolkit(policy):
    env = {"CONTAINERD_RUNTIME_CLASS": policy["operator"]["runtimeClass"]}
    if policy["cdi"]["enabled"]:
        env.update(CDI_ENABLED="true", NVIDIA_RUNTIME_SET_AS_DEFAULT="false", NVIDIA_CONTAINER_RUNTIME_MODE="cdi")
    command = _with_driver("nvidia-toolkit", delay=1)  # so the pod is Ready before it has done anything
    main = _container("nvidia-container-toolkit-ctr", policy["toolkit"], command, **env)
    init = [_validation(policy, "driver")]
    return _daemon_set(policy, "nvidia-container-toolkit-daemonset", "container-toolkit", init, main, hostPID=True)


def _validator(policy):
    on_gpus = (_validation(policy, component, NVIDIA_VISIBLE_DEVICES="all") for component in ("toolkit", "cuda"))
    init = [_validation(policy, "driver"), *on_gpus, _validation(policy, "plugin")]
    hold = "trap 'rm -f /run/nvidia/validations/*-ready; exit' TERM; echo all validations are successful; pause & wait"
    main = _container("nvidia-operator-validator", policy["validator"], ["sh", "-c", hold])
    runtime = policy["operator"]["runtimeClass"]
    return _daemon_set(policy, "nvidia-operator-validator", "operator-validator", init, main, runtimeClassName=runtime)


def _plugin(policy):
    env = {"MIG_STRATEGY": policy["mig"]["strategy"], "DEVICE_LIST_STRATEGY": "envvar"}
    if policy["cdi"]["enabled"]:
        env["DEVICE_LIST_STRATEGY"] = "cdi-annotations,cdi-cri"
        if policy["toolkit"]["enabled"]:
            env["NVIDIA_CDI_HOOK_PATH"] = "/usr/local/nvidia/toolkit/nvidia-cdi-hook"
    name, mounts = "nvidia-device-plugin", ["device-plugin", "host-root", "cdi-root"]
    main = _container(name, policy["devicePlugin"], _with_driver(name), mounts, **env)
    return _with_plugin_config(policy, _gpu_client(policy, f"{name}-daemonset", "device-plugin", main))


def _gfd(policy):
    name = "gpu-feature-discovery"
    main = _container(name, policy["gfd"], [name], ["output-dir"], MIG_STRATEGY=policy["mig"]["strategy"])
    return _with_plugin_config(policy, _gpu_client(policy, name, name, main))


def _mig_manager(policy):
    name = "nvidia-mig-manager"
    daemon_set = _gpu_client(policy, name, "mig-manager", _container(name, policy["migManager"], [name]))
    if profiles := policy["migManager"].get("config", {}).get("name"):
        _mount(daemon_set, "/mig-parted-config", {"configMap": {"name": profiles}})
    return daemon_set


def operands(policy, os_tag):
    parts = {"toolkit": _toolkit, "devicePlugin": _plugin, "gfd": _gfd, "migManager": _mig_manager}
    wanted = [_validator(policy), *(build(policy) for part, build in parts.items() if policy[part]["enabled"])]
    if policy["driver"]["enabled"] and not policy["driver"].get("useNvidiaDriverCRD"):
        wanted.append(driver(policy, policy["driver"], "nvidia-driver-daemonset", os_tag))
    return wanted

"""Nodes and Pods with the bulk of real ones. A Node has no address, so the API server never calls a kubelet."""

import hashlib

NAMESPACE = "gpu-operator"
DRIVER = "580.126.20"
LONG_AGO = "2025-01-01T00:00:00Z"
NFD = "feature.node.kubernetes.io/"
DEPLOY = "nvidia.com/gpu.deploy."
# The operator's DaemonSets, by their deploy label, and each one's container.
OPERANDS = {
    "driver": "nvidia-driver-ctr",
    "container-toolkit": "nvidia-container-toolkit-ctr",
    "device-plugin": "nvidia-device-plugin",
    "operator-validator": "nvidia-operator-validator",
    "gpu-feature-discovery": "gpu-feature-discovery",
}
WORKLOADS = 4


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _conditions(**states):
    return [{"type": kind, "status": str(state), "lastTransitionTime": LONG_AGO} for kind, state in states.items()]


def offer(gpus):
    resources = {"cpu": "128", "memory": "1056475600Ki", "pods": "110", "nvidia.com/gpu": str(gpus)}
    return {"capacity": resources, "allocatable": resources}


def node(name, gpus=8):
    features = {
        **{f"{NFD}cpu-cpuid.FEATURE{number}": "true" for number in range(60)},
        f"{NFD}pci-10de.present": "true",
        f"{NFD}system-os_release.ID": "ubuntu",
        f"{NFD}system-os_release.VERSION_ID": "24.04",
        "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
        "nvidia.com/gpu.count": "8",
        "nvidia.com/cuda.driver-version.full": DRIVER,
    }
    labels = {"kubernetes.io/hostname": name, "nvidia.com/gpu.present": "true", **features}
    labels |= {DEPLOY + operand: "true" for operand in OPERANDS}
    annotations = {"nfd.node.kubernetes.io/feature-labels": ",".join(key.removeprefix(NFD) for key in features)}
    images = [
        {
            "names": [f"registry.example/app-{n}@sha256:{_digest(n)}", f"registry.example/app-{n}:1.0"],
            "sizeBytes": 10**9,
        }
        for n in range(50)  # as many as a kubelet reports
    ]
    status = {
        **offer(gpus),
        "conditions": _conditions(MemoryPressure=False, DiskPressure=False, PIDPressure=False, Ready=True),
        "nodeInfo": {"bootID": _digest(name)[:32], "containerRuntimeVersion": "containerd://1.7.24"},
        "images": images,
    }
    return {"metadata": {"name": name, "labels": labels, "annotations": annotations}, "status": status}


def _spec(container):
    folders = [f"folder-{number}" for number in range(5)]
    return {
        "containers": [
            {
                "name": container,
                "image": f"registry.example/{container}:1.0",
                "command": ["/bin/sh", "-c", "exec /usr/local/bin/entrypoint --config /etc/app/config.yaml"],
                "env": [{"name": f"SETTING_{number}", "value": _digest(number)[:24]} for number in range(12)],
                "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
                "volumeMounts": [{"name": name, "mountPath": f"/mnt/{name}"} for name in folders],
                "readinessProbe": {"exec": {"command": ["test", "-e", "/run/ready"]}},
            }
        ],
        "volumes": [{"name": name, "hostPath": {"path": f"/var/lib/{name}"}} for name in folders],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }


def _owner(kind, name, version="apps/v1"):
    return [{"apiVersion": version, "kind": kind, "name": name, "uid": _digest(name)[:32], "controller": True}]


def _operand_spec(name):
    return {**_spec(OPERANDS[name]), "nodeSelector": {DEPLOY + name: "true"}}


def _pod(node_name, namespace, kind, owner, spec):
    labels = {"app": owner, "controller-revision-hash": _digest(owner)[:10]}
    metadata = {"name": f"{owner}-{node_name}", "namespace": namespace, "labels": labels}
    return {"metadata": {**metadata, "ownerReferences": _owner(kind, owner)}, "spec": {**spec, "nodeName": node_name}}


def operand_pods(node_name):
    return [_pod(node_name, NAMESPACE, "DaemonSet", f"nvidia-{name}", _operand_spec(name)) for name in OPERANDS]


def driver_pod(node_name):
    """With the label and the image tag that the operator gives it."""
    pod = _pod(node_name, NAMESPACE, "DaemonSet", "nvidia-driver", _operand_spec("driver"))
    pod["metadata"]["labels"]["app.kubernetes.io/component"] = "nvidia-driver"
    pod["spec"]["containers"][0]["image"] = f"registry.example/driver:{DRIVER}-ubuntu24.04"
    return pod


def standalone_pod(node_name):
    return _pod(node_name, "kube-system", "DaemonSet", "device-plugin", _spec("nvidia-device-plugin-ctr"))


def other_pods(node_name):
    training = _spec("main")
    training["containers"][0]["resources"]["limits"] = {"nvidia.com/gpu": "1"}
    workloads = (_pod(node_name, "default", "ReplicaSet", f"train-{number}", training) for number in range(WORKLOADS))
    return [_pod(node_name, "kube-system", "DaemonSet", "kube-proxy", _spec("kube-proxy")), *workloads]


def pod_status(pod, crashing=False):
    container = pod["spec"]["containers"][0]
    state = {"waiting": {"reason": "CrashLoopBackOff"}} if crashing else {"running": {"startedAt": LONG_AGO}}
    seen = {
        "name": container["name"],
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{_digest(container['image'])}",
        "containerID": f"containerd://{_digest(pod['metadata']['name'])}",
        "ready": not crashing,
        "restartCount": 9 * crashing,
        "state": state,
    }
    conditions = _conditions(Initialized=True, Ready=not crashing, ContainersReady=not crashing, PodScheduled=True)
    return {"phase": "Running", "startTime": LONG_AGO, "conditions": conditions, "containerStatuses": [seen]}


def daemonsets():
    for name in OPERANDS:
        labels = {"app": f"nvidia-{name}"}
        template = {"metadata": {"labels": labels}, "spec": _operand_spec(name)}
        owner = _owner("ClusterPolicy", "cluster-policy", "nvidia.com/v1")
        metadata = {"name": f"nvidia-{name}", "ownerReferences": owner}
        yield {"metadata": metadata, "spec": {"selector": {"matchLabels": labels}, "template": template}}


POLICY_DEFINITION = {
    "metadata": {"name": "clusterpolicies.nvidia.com"},
    "spec": {
        "group": "nvidia.com",
        "scope": "Cluster",
        "names": {"kind": "ClusterPolicy", "plural": "clusterpolicies"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}
POLICY = {
    "apiVersion": "nvidia.com/v1",
    "kind": "ClusterPolicy",
    "metadata": {"name": "cluster-policy"},
    "spec": {"driver": {"enabled": True, "repository": "registry.example", "image": "driver", "version": DRIVER}},
    "status": {"state": "ready", "namespace": NAMESPACE},
}

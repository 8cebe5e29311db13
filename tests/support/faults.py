"""Ways to interrupt a migration of one lab node, and faults that last until they are lifted."""

import contextlib
import time

import lab
from support.state import is_cordoned, phase_of

DRIVER_IMAGE = "registry.lab.test/nvidia/driver:580.126.20-debian13"
# The deadlines by which a lasting fault is noticed, shortened.
IMPATIENT = {
    "gpu_confirm": True,
    "gpu_operator_max_restarts": 2,
    "gpu_operator_resource_timeout": 30,
    "host_driver_purge_lock_timeout": 3,
    "host_driver_purge_reboot_timeout": 25,
}


def _in_task(name):
    return lambda cluster, node, run: run.wait_until(lambda: name in run.output, name)


def _in_phase(phase):
    return lambda cluster, node, run: run.wait_until(lambda: phase_of(node) == phase, phase)


def _installing(cluster, node, run):
    releases = "/api/v1/secrets?labelSelector=owner=helm,name=gpu-operator"
    run.wait_until(lambda: cluster.api.items(releases), "Helm's install")


def _draining(cluster, node, run):
    """A finalizer keeps an evicted pod there, so that the drain is still going on at the kill."""
    pod = cluster.api.items(f"/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName={node.name}")
    path = f"/api/v1/namespaces/default/pods/{pod[0]['metadata']['name']}" if pod else None
    if path:
        cluster.api.patch(path, {"metadata": {"finalizers": ["example.com/hold"]}})
    run.wait_until(lambda: is_cordoned(node), "the cordon")
    run.kill()
    if path:
        cluster.api.patch(path, {"metadata": {"finalizers": None}})


def _in_dpkg(cluster, node, run):
    """dpkg pauses after its first pass over the packages, and is still at work when the next run comes."""
    hook = "if rm /run/pause-dpkg 2>/dev/null; then touch /run/in-dpkg; sleep 20; fi"
    node.run(f"rm -f /run/in-dpkg; touch /run/pause-dpkg; echo 'post-invoke={hook}' >/etc/dpkg/dpkg.cfg.d/pause")
    run.wait_until(lambda: node.run("test -e /run/in-dpkg", check=False).returncode == 0, "dpkg")


def _rebooting(cluster, node, run):
    before = node.boot_id()
    run.wait_until(lambda: node.boot_id() != before, "the reboot")


# In the order in which a migration reaches them.
MOMENTS = {
    "begin": _installing,
    "save": _in_task("Save the host driver"),
    "drain": _draining,
    "drained": _in_phase("drained"),
    "dpkg": _in_dpkg,
    "reboot": _rebooting,
    "cleaned": _in_phase("cleaned"),
    "handed-over": _in_phase("handed-over"),
}


@contextlib.contextmanager
def _apt_lock(cluster, node, run):
    run.wait_until(lambda: is_cordoned(node), "the cordon")
    lock = "fcntl.lockf(file := open('/var/lib/dpkg/lock-frontend', 'w'), fcntl.LOCK_EX)"
    hold = f"import fcntl, signal; {lock}; signal.pause()"
    node.run(f'systemd-run --collect --unit=apt-lock python3 -c "{hold}"')
    yield
    node.run("systemctl stop apt-lock")


@contextlib.contextmanager
def _maintainer_script(cluster, node, run):
    run.wait_until(lambda: is_cordoned(node), "the cordon")
    script = "/var/lib/dpkg/info/nvidia-utils-570.prerm"
    node.run(f"printf '#!/bin/sh\\necho the script broke >&2; exit 1\\n' >{script}; chmod +x {script}")
    yield
    node.run(f"rm {script}")


@contextlib.contextmanager
def _no_return(cluster, node, run):
    node.stay_off_after_next_reboot()
    yield
    node.power_on()


@contextlib.contextmanager
def _image_gone(cluster, node, run):
    """After it was pulled ahead, as when the node's image garbage collection meets a registry outage."""
    run.wait_until(lambda: is_cordoned(node), "the cordon")
    cluster.remove_image(DRIVER_IMAGE)
    yield
    cluster.restore_image(DRIVER_IMAGE)


@contextlib.contextmanager
def _crash_loop(cluster, node, run):
    node.crash_driver(-1)
    yield
    node.crash_driver(0)


@contextlib.contextmanager
def _lost_gpu(cluster, node, run):
    node.set_gpus(3)
    if phase_of(node) == "handed-over":  # the migration's own reboot is past
        node.reboot()
    yield
    node.set_gpus(4)
    node.reboot()


# Each with what the message must say, in the order in which a migration meets them.
FAULTS = {
    "apt-lock": (_apt_lock, "lock"),
    "maintainer-script": (_maintainer_script, "the script broke"),
    "no-return": (_no_return, "back"),
    "image-gone": (_image_gone, f"can't pull the image {DRIVER_IMAGE}"),
    "crash-loop": (_crash_loop, "keeps crashing"),
    "lost-gpu": (_lost_gpu, "offers nvidia.com/gpu=3, and should offer nvidia.com/gpu=4"),
}


def take_api_server_away(cluster, seconds=30):
    cluster.stop_api_server()
    time.sleep(seconds)
    cluster.start_api_server()


def wait_for_workload(cluster):
    """Until the workload's pods are placed again, and so that gpu-1 is first in the order of least harm."""

    def placed():
        pods = cluster.api.items("/api/v1/namespaces/default/pods")
        if not all(pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"] for pod in pods):
            return False
        on_first = [pod["metadata"]["name"] for pod in pods if pod["spec"]["nodeName"] == "gpu-1"]
        if crowded := len(on_first) > len(pods) / 2:
            cluster.api.call("DELETE", f"/api/v1/namespaces/default/pods/{on_first[0]}")
        return not crowded

    lab.wait_for(placed, "the workload")

"""Start and stop the lab, and the handle that tests work with."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import yaml

from lab import control_plane, helm_charts, images, machine, packages, real_programs, roots
from lab.control_plane import ACCESS, KUBECONFIG, MAX_NODES, api
from lab.debs import build_repository
from lab.downloads import base_image, binary
from lab.guest.kube import is_ready
from lab.machine import OUTPUT, SOURCE, STATE, SUBNET, LabError, run, say, wait_for, write
from lab.nodes import Node
from lab.scenarios import SCENARIOS

SETTINGS = STATE / "settings.json"


class Lab:
    """The running lab. It keeps no state of its own, so Lab() works in any process."""

    inventory = OUTPUT / "inventory.yml"
    kubeconfig = KUBECONFIG
    start_api_server = staticmethod(control_plane.start_api_server)
    stop_api_server = staticmethod(control_plane.stop_api_server)

    @property
    def api(self):
        return api()

    @property
    def nodes(self):
        return sorted((Node(path.name) for path in STATE.glob("nodes/*")), key=lambda node: node.number)

    @property
    def variables(self):
        return json.loads(SETTINGS.read_text())["variables"]

    @property
    def plugin_version(self):
        return yaml.safe_load((helm_charts.plugin_chart() / "Chart.yaml").read_text())["version"]

    def node(self, name):
        return Node(name)

    def kubectl(self, *arguments, **options):
        return run(OUTPUT / "bin/kubectl", *arguments, **options)

    def helm(self, *arguments, **options):
        return run(OUTPUT / "bin/helm", *arguments, **options)

    def apply(self, *objects):
        self.kubectl("apply", "--filename=-", input=yaml.safe_dump_all(objects))

    def install_chart(self, release, namespace, chart, values):
        where = [f"--namespace={namespace}", "--create-namespace"]
        self.helm("install", release, chart, *where, "--values=-", input=json.dumps(values))

    def add_node(self, labels=None, wait=True):
        """Let one more host of the scenario's kind join, and put it in the inventory."""
        settings = json.loads(SETTINGS.read_text())
        node = Node(f"gpu-{len(self.nodes) + 1}")
        node.create(settings["layers"], settings["hardware"])
        labels = settings["labels"] if labels is None else labels
        self.api.call("POST", "/api/v1/nodes", {"metadata": {"name": node.name, "labels": labels}})
        self._write_inventory()
        node.power_on(wait)
        return node

    def remove_image(self, image):
        """Take an image from the registry, and from every node that is on."""
        (images.REGISTRY / "tags" / image).rename(images.REGISTRY / "tags" / f"{image}.removed")
        for node in self.nodes:
            if node.boot_id():
                node.run(f"ctr --namespace k8s.io images remove {image}")

    def restore_image(self, image):
        (images.REGISTRY / "tags" / f"{image}.removed").rename(images.REGISTRY / "tags" / image)

    def offer_updates(self, debs):
        """Add these to the hosts' security suite."""
        build_repository(debs, STATE / "apt/security", security=True)

    def offer_headers(self, offered, release=packages.KERNEL):
        """Whether the driver image's own apt source has this kernel's packages. The hosts' sources always do."""
        shutil.rmtree(STATE / "apt" / roots.DRIVER_ARCHIVE)
        build_repository(packages.kernel(release) if offered else [], STATE / "apt" / roots.DRIVER_ARCHIVE)

    def start_workload(self, replicas):
        self.api.call("POST", "/apis/apps/v1/namespaces/default/deployments", _workload(replicas))

    def run_gpu_pod(self, node, resource="nvidia.com/gpu", timeout=60):
        """Run `nvidia-smi -L` in a pod on that node, cordoned or not, and return its output."""
        spec = {**_gpu_pod("nvidia-smi -L", resource), "nodeName": node, "restartPolicy": "Never"}
        pods = "/api/v1/namespaces/default/pods"
        name = self.api.call("POST", pods, {"metadata": {"generateName": "lab-check-"}, "spec": spec})["metadata"][
            "name"
        ]

        def ended():
            status = self.api.get(f"{pods}/{name}")["status"]
            return status["phase"] in ("Succeeded", "Failed") and status

        try:
            status = wait_for(ended, f"a GPU pod on {node}", timeout)
            if status["phase"] == "Failed":
                raise LabError(f"The GPU pod on {node} failed: {status}")
            return self.api.open("GET", f"{pods}/{name}/log").read().decode()
        finally:
            self.api.call("DELETE", f"{pods}/{name}")

    def _write_inventory(self):
        hosts = {node.name: {"ansible_host": node.address} for node in self.nodes}
        write(self.inventory, yaml.safe_dump({"gpu_nodes": {"hosts": hosts, "vars": self.variables}}))


def _gpu_pod(script, resource="nvidia.com/gpu"):
    command = ["sh", "-c", script]
    cuda = {"name": "cuda", "image": images.TEST_IMAGE, "command": command, "resources": {"limits": {resource: 1}}}
    return {"containers": [cuda], "runtimeClassName": json.loads(SETTINGS.read_text())["runtime_class"]}


def _workload(replicas):
    labels = {"app": "gpu-workload"}
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    pod = {
        **_gpu_pod("nvidia-smi -L && exec pause"),
        "topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": labels}}],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"metadata": {"name": "gpu-workload"}, "spec": spec}


def _write_clients(scenario):
    for name in ("kubectl", "helm", "helm3"):
        write(
            OUTPUT / "bin" / name, f'#!/bin/sh\nKUBECONFIG="${{KUBECONFIG:-{KUBECONFIG}}}" exec "{binary(name)}" "$@"\n'
        )
    write(OUTPUT / "id_ed25519", (ACCESS / "id_ed25519").read_bytes(), 0o600)
    write(OUTPUT / "known_hosts", f"{SUBNET}.* {(ACCESS / 'host_key.pub').read_text()}")
    return {
        "ansible_user": "root",
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_ssh_private_key_file": str(OUTPUT / "id_ed25519"),
        "ansible_ssh_common_args": f"-o 'UserKnownHostsFile=\"{OUTPUT}/known_hosts\"' -o IdentitiesOnly=yes",
        "gpu_kubeconfig": str(KUBECONFIG),
        "gpu_helm_binary": str(binary("helm")),
        "gpu_operator_chart": str(helm_charts.operator_chart(scenario.operator_version)),
        "gpu_operator_driver_repository": images.REPOSITORY,
        "gpu_operator_test_image": images.TEST_IMAGE,
        "gpu_driver_version": images.DRIVER_VERSIONS[0],
        "device_plugin_chart": str(helm_charts.plugin_chart()),
        **scenario.variables,
    }


def _start_control_plane():
    binary("helm3")
    control_plane.start()


def _install_software(lab, scenario):
    if "nvidia-container-toolkit" in scenario.packages:
        runtime_class = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        lab.api.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime_class)
    if scenario.nfd:
        lab.apply(helm_charts.NODE_FEATURE_CRD)
        lab.install_chart("nfd", "node-feature-discovery", SOURCE / "charts/node-feature-discovery", {})
    if scenario.plugin == "helm":
        lab.install_chart("nvdp", "nvidia-device-plugin", helm_charts.plugin_chart(), scenario.plugin_values)
    elif scenario.plugin == "static":
        lab.kubectl("apply", "--filename", SOURCE / "charts/static-plugin.yml")
    if scenario.operator_values is not None:
        chart = helm_charts.operator_chart(scenario.operator_version)
        lab.install_chart(scenario.operator_release, "gpu-operator", chart, scenario.operator_values)


def _wait_until_serving(lab, count):
    def settled():
        pods = lab.api.items("/api/v1/pods?fieldSelector=status.phase!=Succeeded")
        return sum(pod["metadata"]["namespace"] == "default" for pod in pods) == count and all(map(is_ready, pods))

    wait_for(lambda: all(node.allocatable() for node in lab.nodes), "every node to offer GPUs", 400)
    lab.start_workload(count)
    wait_for(settled, "every pod to be Ready", 300)


def _start_nodes(lab, scenario, count):
    say(f"booting {count} node(s)")
    for number in range(count):
        lab.add_node({**scenario.labels, **({} if number else scenario.first_node_labels)}, wait=False)
    _install_software(lab, scenario)
    for node in lab.nodes:
        node.wait_ready()
    if scenario.plugin or scenario.operator_values is not None:
        say("waiting for GPUs")
        _wait_until_serving(lab, count)
    for node in lab.nodes if scenario.afterwards else ():
        node.run(scenario.afterwards)


def up(scenario="standalone", nodes=3):
    """Start a lab, in place of any other, and return when it serves. With nodes=0 there is only a control plane."""
    if isinstance(scenario, str):
        if scenario not in SCENARIOS:
            raise LabError(f"There is no scenario {scenario!r}. Choose from: {', '.join(SCENARIOS)}.")
        scenario = SCENARIOS[scenario]
    if not 0 <= nodes <= MAX_NODES:
        raise LabError(f"The lab takes 0 to {MAX_NODES} nodes, not {nodes}.")
    if real := real_programs.found():
        say(f"from LAB_OPERANDS: {', '.join(real)}")
    machine.install_tools()
    down()
    machine.claim()
    say("starting the control plane")
    control_plane.make_credentials()
    helm_charts.assemble()
    python = ["env", f"PYTHONPATH={SOURCE.parent}", sys.executable, "-m"]
    with ThreadPoolExecutor() as pool:
        started, layers = pool.submit(_start_control_plane), []
        if nodes:
            base_image()
            (STATE / "apt").mkdir()
            machine.spawn("files", *python, "lab.fileserver")
            published = pool.submit(images.publish)
            say("installing the hosts' packages")
            layers = [str(layer) for layer in roots.build_shared_root(scenario)]
            published.result()
        started.result()
    if real_programs.CONTROLLER not in real:  # that one runs in the chart's own pod
        machine.spawn("operator-runner", *python, "lab.operator")
    settings = {"layers": layers, "hardware": scenario.hardware, "labels": scenario.labels}
    settings["runtime_class"] = scenario.plugin_values.get("runtimeClassName")  # GPU pods need what the plugin needs
    write(SETTINGS, json.dumps({**settings, "variables": _write_clients(scenario)}))
    lab = Lab()
    if nodes:
        _start_nodes(lab, scenario, nodes)
        say(f"ready; the inventory is {os.path.relpath(lab.inventory)}")
    return lab


def down():
    """Remove every process, mount, link and namespace of the lab. The download cache stays."""
    if os.geteuid():
        raise LabError("The lab needs root.")
    machine.release()

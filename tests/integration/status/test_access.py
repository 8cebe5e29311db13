"""The status playbook without an inventory, on objects in a real API server, with more and fewer rights."""

import subprocess

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import lease
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.plugin_change import PluginChange, store_plugin_change
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn, claim_turn
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.status.reading import Part, read_status
from support.playbooks import ROOT, Playbook
from support.promtool import samples

GPUS = {"nvidia.com/gpu": "4"}
SECRET = "correct-horse"


@pytest.fixture(scope="module")
def server(api_server):
    """A change of the plugin was killed long ago, in the turn of gpu-2."""
    api = api_server.api()
    for name, offer in (("gpu-1", GPUS), ("gpu-2", GPUS), ("gpu-3", GPUS), ("web", {})):
        status = {"capacity": offer, "allocatable": offer, "conditions": [{"type": "Ready", "status": "True"}]}
        api.create(
            paths.NODES, {"metadata": {"name": name}, "spec": {"unschedulable": name == "gpu-2"}, "status": status}
        )
    claim_turn(api, "gpu-2", Turn("device_plugin", False, 0), 1, ())
    store_plugin_change(api, PluginChange("nvidia/plugin", own_values={"anything": SECRET}))
    spec = {"holderIdentity": "laptop/1", "renewTime": "2020-01-01T00:00:00.000000Z"}
    api.create(lease.FOLDER, {"metadata": {"name": "gpuops-nvidia-run"}, "spec": spec})
    return api_server


def kubectl(server, *arguments):
    return subprocess.check_output([lab.binary("kubectl"), f"--kubeconfig={server.kubeconfig}", *arguments], text=True)


def start(server, token, *arguments, **variables):
    access = {"K8S_AUTH_HOST": server.url, "K8S_AUTH_API_KEY": token, "K8S_AUTH_SSL_CA_CERT": server.ca_cert}
    return Playbook("status", *arguments, inventory="localhost,", environment=access, **variables)


def test_the_example_account_sees_everything_and_no_output_has_a_secret(server):
    kubectl(server, "apply", "--filename", ROOT / "docs/examples/rbac-status.yml")
    token = kubectl(server, "create", "token", "gpuops-status", "--namespace=kube-system").strip()

    run = start(server, token, "-e", f"mine={SECRET}", gpu_skip_nodes="gpu-3")
    result = run.result()

    report = result.reports["status"]
    assert result.statuses("status") == {"gpu-1": "serving", "gpu-2": "out", "gpu-3": "serving"}
    assert (report["unseen"], report["findings"], result.changed) == ([], [], 0)
    assert report["cluster"]["lease"] == {"identity": "laptop/1", "at_work": False}
    assert report["cluster"]["plugin_change"] == {"target": "nvidia/plugin", "went_back": False}
    command = "ansible-playbook -i localhost, gpuops.nvidia.{} -e gpu_skip_nodes=gpu-3 -e mine=********"
    assert report["origin"] == {"context": "", "server": server.url, "command": command.format("status")}
    assert f"Next: {command.format('device_plugin')} -e gpu_confirm=false\n" in result.output
    assert (
        len(result.output[result.output.index("status: 3 nodes") : result.output.index("Report:")].splitlines()) <= 11
    )
    files = {path.name: path.read_text() for path in run.folder.glob("reports/*")}
    assert set(files) == {"status.json", "status.html", "status.prom"}
    assert not [text for text in (result.output, *files.values()) if SECRET in text or token in text]
    assert server.url in files["status.html"] and "gpuops.nvidia.device_plugin" in files["status.html"]
    cluster = server.url.removeprefix("https://")
    assert (
        samples(run.folder / "reports/status.prom")[f'gpuops_node_in_service{{cluster="{cluster}",node="gpu-2"}}'] == 0
    )


@pytest.mark.slow
def test_without_the_nodes_it_fails_and_the_metrics_say_so(server):
    run = start(server, server.tokens["nobody"])
    result = run.result(succeeds=False)
    assert result.errors("status") == {"cluster-unreachable"}
    assert 'cannot list resource "nodes"' in result.output
    series = {name.partition("{")[0]: value for name, value in samples(run.folder / "reports/status.prom").items()}
    assert (series["gpuops_cluster_readable"], series["gpuops_report_unseen"]) == (0, 1)
    assert "gpuops_run_at_work" not in series


def test_an_account_that_lists_only_nodes_is_told_of_every_other_part(server):
    kubectl(server, "create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
    kubectl(server, "create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=nobody")
    reading = read_status(server.api("nobody"))
    assert (set(reading.unseen), len(reading.nodes)) == (set(Part) - {Part.NODE_RECORDS}, 3)


def test_a_damaged_record_hides_no_node(server):
    api = server.api()
    api.patch(f"{paths.NODES}/web", {"metadata": {"labels": {"gpuops.nvidia/phase": "newer"}}})
    api.patch(f"{paths.NODES}/gpu-1", {"metadata": {"annotations": {"gpuops.nvidia/record": "{"}}})
    api.patch(paths.of("configmaps", "kube-system", "gpuops-nvidia-turns"), {"data": {"turns.json": '{"format": 1}'}})
    reading = read_status(api)
    assert (set(reading.unseen), len(reading.unreadable)) == ({Part.NODE_RECORDS, Part.TURNS}, 3)
    assert [(node.phase, node.record) for node in reading.nodes.values()] == [(None, None)] * 4

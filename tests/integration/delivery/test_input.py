"""Input as people write it, and controllers that lack something. No host is reached: ssh is a script that fails."""

import json
import sys
from pathlib import Path

import pytest

import lab
from support.toolboxes import ROOT, call, controller

TOOLS = Path(sys.executable).parent
PLAYBOOKS = sorted(path.stem for path in ROOT.glob("playbooks/[a-z]*.yml"))
HOSTS = "[gpu_nodes]\ngpu-1.example.test\n[web]\nweb-1\n"


@pytest.fixture
def refused(tmp_path):
    """The output of a playbook, which fails: for the reason under test, or else for its unreachable host."""
    ssh = tmp_path / "ssh"
    ssh.write_text("#!/bin/sh\necho 'ssh: No route to host' >&2\nexit 255\n")
    ssh.chmod(0o755)

    def run(playbook, *arguments, inventory=HOSTS, tools=TOOLS, server=None, **variables):
        (tmp_path / "hosts").write_bytes(inventory.encode())
        environment = {"ANSIBLE_COLLECTIONS_PATH": ROOT / ".venv/collections", "ANSIBLE_SSH_EXECUTABLE": ssh}
        if server:
            environment["KUBECONFIG"] = server.kubeconfig
        command = ("ansible-playbook", "-i", "hosts", f"gpuops.nvidia.{playbook}", "-e", json.dumps(variables))
        return call(tools, *command, *arguments, cwd=tmp_path, succeeds=False, **environment)

    return run


@pytest.fixture(scope="module")
def cluster(api_server):
    gpus = {"nvidia.com/gpu": "4"}
    status = {"capacity": gpus, "allocatable": gpus, "conditions": [{"type": "Ready", "status": "True"}]}
    api_server.api().create("/api/v1/nodes", {"metadata": {"name": "gpu-1"}, "status": status})
    return api_server


@pytest.mark.parametrize("playbook", PLAYBOOKS)
def test_every_playbook_names_a_misspelling_and_refuses_a_limit_without_gpu_hosts(refused, playbook):
    output = refused(playbook, "--limit=web", gpu_max_unavailible=2)
    assert "gpu_max_unavailible has no effect in gpuops.nvidia. Is it gpu_max_unavailable?" in output
    assert "No host matches gpu_nodes within --limit web" in output
    assert output.count("PLAY [") == 1


@pytest.mark.parametrize("inventory", ["", "# soon\r\n", "[gpu_nodes]\n", "[gpu-nodes]\ngpu-1\n"])
def test_an_inventory_without_gpu_hosts_is_an_error(refused, inventory):
    assert "No host matches gpu_nodes (inventory: " in refused(
        "prepare", "--tags=unattended-upgrades", inventory=inventory
    )


def test_the_variables_of_every_host_are_checked(refused):
    inventory = "[gpu_nodes]\r\ngpu-1 gpu_count=8\r\ngpu-2 gpu_node_nmae=x gpu_on_failure=rolback # typed in haste\r\n"
    output = refused("migrate", inventory=inventory, gpu_confirm="", gpu_drain_timeout="10m")
    assert (output.count("has no effect"), "Is it gpu_node_name?" in output) == (1, True)
    assert "gpu_on_failure is 'rolback'. Give one of stop, rollback" in output
    assert "gpu_confirm is empty. Give true or false" in output
    assert "gpu_drain_timeout is '10m'. Give a whole number" in output


def test_a_selection_that_would_widen_to_every_node_is_refused(refused):
    assert "gpu_hosts is empty" in refused("migrate", gpu_hosts="")
    assert "gpu_hosts is set in the inventory" in refused("migrate", inventory=f"{HOSTS}[all:vars]\ngpu_hosts=web\n")


def test_blank_answers_and_false_as_a_string_give_the_plain_plan(refused, cluster, tmp_path):
    def plan(**variables):
        refused("migrate", server=cluster, gpu_helm_binary=str(lab.binary("helm")), **variables)
        report = json.loads((tmp_path / "reports/plan.json").read_text())
        (tmp_path / "reports/plan.json").unlink()
        return report["findings"], report["nodes"], report["cluster"]

    plain = plan(gpu_operator_chart="none")
    assert [row["node"] for row in plain[1]] == ["gpu-1"]
    blank = ("max_unavailable", "skip_nodes", "stop_after", "checks", "waive", "report_dir")
    answers = {f"gpu_{name}": "" for name in (*blank, "operator_values", "operator_values_files", "operator_proxy")}
    assert plan(gpu_operator_chart="none", gpu_confirm="false", **answers) == plain
    assert plan(gpu_operator_chart="none", **dict.fromkeys(answers)) == plain
    leases = cluster.api().items("/apis/coordination.k8s.io/v1/leases")
    assert not [lease for lease in leases if "gpuops" in lease["metadata"]["name"]]  # a confirmed run takes one


def test_a_missing_python_package_comes_with_its_command(refused, cluster):
    tools = controller("without-libraries")
    assert f"Run: {tools}/python -m pip install 'kubernetes" in refused("plan", tools=tools, server=cluster)


def test_a_missing_helm_comes_with_its_command(refused, cluster):
    output = refused("install", server=cluster, gpu_helm_binary="helm-is-missing", gpu_driver_version="580.126.20")
    assert "snap install helm" in output


@pytest.mark.parametrize("playbook", ["plan", "verify", "diagnose"])
def test_a_failed_run_still_gives_its_stats(refused, cluster, tmp_path, playbook):
    (tmp_path / "ansible.cfg").write_text("[defaults]\nshow_custom_stats = true\n")
    settings = {"gpu_operator_chart": "none", "gpu_operator_timeout": 1}  # no kubelet will run verify's pod
    output = refused(playbook, inventory=f"[gpu_nodes]\ngpu-0\n{HOSTS}", server=cluster, **settings)
    stats = json.loads(output.partition("RUN:")[2])
    assert stats[f"gpu_{playbook}_result"]["errors"]
    assert output.count(f"gpu_{playbook}_result") == 1, "the failure repeats them"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--limit=gpu-2"], "matches none"),
        ([], "no-such.yml does not exist"),
        (["-i", "broken.yml"], "could not be read"),
        (["-i", "."], "broken.yml could not be read"),
    ],
)
def test_an_inventory_that_was_not_read_is_an_error(tmp_path, arguments, cause):
    (tmp_path / "broken.yml").write_text("gpu_nodes: {hosts: [\n")
    command = ("ansible-playbook", "-i", "no-such.yml", "gpuops.nvidia.diagnose", *arguments)
    output = call(TOOLS, *command, cwd=tmp_path, succeeds=False, ANSIBLE_COLLECTIONS_PATH=ROOT / ".venv/collections")
    assert cause in " ".join(output.split())


def test_a_playbook_without_a_plan_refuses_a_near_miss_that_would_widen_it(refused):
    assert "add setting-misspelt to gpu_waive" in " ".join(refused("prepare", gpu_host="web").split())
    assert "No route to host" in refused("prepare", gpu_host="web", gpu_waive="setting-misspelt")

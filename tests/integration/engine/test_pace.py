"""What is the same for every operation, tried on one: hooks as people write them, the deadline, and the output."""

import json
import shutil
import socket
import subprocess
import threading
import urllib.request
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import lab
from support.observer import Observer
from support.operations import NEW, OLD, ROLES
from support.playbooks import ROOT
from support.simulated_cluster import SimulatedCluster

pytestmark = pytest.mark.slow
HOOKS, PODS = ROOT / "docs/examples/hooks", "/api/v1/namespaces/default/pods"
BRIEF = {"ANSIBLE_STDOUT_CALLBACK": "gpuops.nvidia.progress"}
JOB = {
    "metadata": {"name": "training", "labels": {"job": "training"}},
    "spec": {"containers": [{"name": "training", "image": "a"}], "restartPolicy": "Never", "nodeName": "gpu-1"},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=2) as cluster:
        cluster.play("install", gpu_driver_version=OLD)
        yield cluster


@pytest.fixture
def job(cluster):
    cluster.api.call("POST", PODS, JOB)
    yield {"gpu_wait_for_jobs": "job=training"}
    cluster.api.call("DELETE", f"{PODS}/training", {"gracePeriodSeconds": 0})


@pytest.fixture
def chat():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.said.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"].strip())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.said = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def alertmanager(tmp_path):
    program = shutil.which("prometheus-alertmanager") or pytest.skip(
        "the package prometheus-alertmanager isn't installed"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (tmp_path / "config").write_text("{route: {receiver: a}, receivers: [{name: a}]}")
    options = [f"--config.file={tmp_path}/config", f"--storage.path={tmp_path}", "--cluster.listen-address="]
    with subprocess.Popen([program, *options, f"--web.listen-address={address}"]) as process:
        yield f"http://{address}"
        process.kill()


def silences(url):
    found = json.load(urllib.request.urlopen(f"{url}/api/v2/silences"))
    return sorted((silence["matchers"][0]["value"], silence["status"]["state"]) for silence in found)


def upgrade(cluster, version, *arguments, **variables):
    return cluster.start_playbook(
        "upgrade_driver", *arguments, gpu_confirm=True, gpu_driver_version=version, **variables
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "doesn't exist"),
        ("- name: [", "isn't a list of tasks"),
        ("- hosts: all\n  tasks: []", "isn't a list of tasks"),
        ("- ansible.builtin.urii: {}", "urii"),
        ("- include_tasks: inner.yml", "has `pause`"),
        ("- import_tasks: inner.yml", "has `pause`"),
        ("- meta: end_play", "has `meta`"),
    ],
)
def test_a_hook_that_cannot_run_is_refused(cluster, tmp_path, text, cause):
    (tmp_path / "inner.yml").write_text("- action: pause seconds=1")
    if text:
        (tmp_path / "hook.yml").write_text(text)
    result = upgrade(cluster, NEW, gpu_hooks={"after_return": str(tmp_path / "hook.yml")}).result(succeeds=False)
    assert result.errors("upgrade_driver") == {"hook-invalid"} and cause in result.output


def test_a_waiting_node_is_released_when_the_window_closes_and_its_silence_ends(cluster, job, chat, alertmanager):
    now = datetime.now(UTC)
    window = f"{now - timedelta(hours=1):%H:%M}-{now + timedelta(seconds=110):%H:%M} UTC"
    files = [str(HOOKS / "silence.yml"), str(HOOKS / "chat.yml")]
    urls = {"alertmanager_url": alertmanager, "chat_webhook_url": f"http://127.0.0.1:{chat.server_port}/secret-hook"}
    pods, hooks = cluster.driver_pods(), {"before_drain": files, "after_return": files}
    run = upgrade(cluster, NEW, "--limit", "gpu-1", "-vvv", gpu_window=window, gpu_hooks=hooks, **job, **urls)
    run.wait_until(cluster.cordoned, "the cordon")
    assert silences(alertmanager) == [("gpu-1", "active")]
    result = run.result()
    (row, _held) = result.reports["upgrade_driver"]["nodes"]
    assert (row["reason"], cluster.cordoned(), cluster.driver_pods()) == ("gpu_window is closed", [], pods)
    assert silences(alertmanager) == [("gpu-1", "expired")]
    assert chat.said == ["upgrade_driver, gpu-1: before_drain", "upgrade_driver, gpu-1: after_return"]
    assert "secret-hook" not in result.output.partition("PLAY [")[2]


def test_a_hook_with_no_log_fails_without_its_secret(cluster, tmp_path):
    task = {"name": "Post", "ansible.builtin.fail": {"msg": "hooks.example/B02/Xk29"}, "no_log": True}
    (tmp_path / "hook.yml").write_text(json.dumps([task]))
    hooks = {"before_drain": str(tmp_path / "hook.yml")}
    result = upgrade(cluster, NEW, gpu_hooks=hooks, environment=BRIEF).result(succeeds=False)
    assert "Post: no_log hides why." in result.output and "Xk29" not in result.output + json.dumps(result.reports)


def test_the_hook_follows_a_node_that_is_released_after_a_failed_drain(cluster, job, chat):
    budget = {
        "metadata": {"name": "all"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"job": "training"}}},
    }
    hook = {"ansible.builtin.command": f"{lab.binary('kubectl')} --kubeconfig {{{{ gpu_kubeconfig }}}} create -f -"}
    hook |= {"args": {"stdin": json.dumps({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", **budget})}}
    (cluster.folder / "budget.yml").write_text(json.dumps([{**hook, "delegate_to": "localhost"}]))
    hooks = {
        "before_drain": str(cluster.folder / "budget.yml"),
        **dict.fromkeys(("after_return", "on_failure"), str(HOOKS / "chat.yml")),
    }
    settings = {
        "gpu_drain_timeout": 2,
        "gpu_delete_bare_pods": True,
        "chat_webhook_url": f"http://127.0.0.1:{chat.server_port}",
    }
    upgrade(cluster, NEW, "--limit", "gpu-1", gpu_hooks=hooks, **settings).result(succeeds=False)
    cluster.client("kubectl", "delete", "pdb", "all")
    assert ([text.split()[2] for text in chat.said], cluster.cordoned()) == (["on_failure", "after_return"], [])


def test_the_next_node_of_a_layout_reboots_twice_in_place_of_one_that_is_deferred(tmp_path):
    with SimulatedCluster(tmp_path, nodes=2, hosts="standalone") as cluster:
        for name in cluster.names:
            spec = {"containers": [{"name": "training", "image": "a"}], "restartPolicy": "Never", "nodeName": name}
            cluster.api.call("POST", PODS, {"metadata": {"name": name, "labels": {"job": "training"}}, "spec": spec})
        settings = {"gpu_wait_for_jobs": "job=training", "gpu_on_busy": "defer", "gpu_driver_version": OLD}
        run = cluster.start_playbook("migrate", gpu_confirm=True, **settings)
        run.wait_until(lambda: "Busy with jobs" in run.output, "the plan")
        cluster.api.call("DELETE", f"{PODS}/gpu-2", {"gracePeriodSeconds": 0})
        assert run.result().statuses("migrate") == {"gpu-1": "waiting", "gpu-2": "migrated"}
        assert [step for step, _cordoned in cluster.host("gpu-2").steps].count("reboot") == 2
        assert (cluster.host("gpu-1").steps, cluster.host("gpu-1").state.snapshot) == ([], None)


def test_a_job_that_outlasts_the_wait_holds_no_other_node_up(cluster, job):
    result = upgrade(cluster, NEW, gpu_wait_for_jobs_timeout=2, **job).result(succeeds=False)
    assert (result.errors("upgrade_driver"), cluster.versions(), cluster.cordoned()) == (
        {"node-not-done"},
        [OLD, NEW],
        [],
    )
    assert result.output.count("waiting for default/training") == 1


def test_a_failure_reads_as_cause_and_next_command_and_the_node_says_why_it_is_cordoned(cluster):
    cluster.set_fault("gpu-1", **{"fails-proof": "yes"})
    output = upgrade(cluster, NEW, environment=BRIEF).result(succeeds=False).output
    assert "ERROR node-failed on gpu-1" in output and "run the same command again" in output
    assert not [word for word in ("TASK [", "PLAY [", "ansible_stats", "Origin:") if word in output]
    assert "keeps the node cordoned: Prove the GPUs" in cluster.client("kubectl", "describe", "node", "gpu-1")
    cluster.set_fault("gpu-1", **{"fails-proof": None})
    assert "TASK [" in upgrade(cluster, NEW, "-v", environment=BRIEF).result().output


@pytest.mark.lab
def test_two_nodes_are_out_at_once_and_never_both_of_a_rack_and_make_prints_few_lines(start_lab, tmp_path):
    def lines(*arguments):
        extra = " ".join((f"-e gpu_report_dir={tmp_path}", *arguments))
        command = ["make", "--no-print-directory", "migrate", "CONFIRM=1", f"ANSIBLE_EXTRA_ARGS={extra}"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return len((done.stdout + done.stderr).splitlines())

    running = start_lab("standalone", nodes=4)
    for node, rack in zip(running.nodes, "caab", strict=True):
        running.api.label(node.name, {"rack": rack})
    one = lines("--limit gpu-1")
    with Observer(running) as seen:
        three = lines("-e gpu_topology_key=rack -e gpu_max_unavailable=2")
    seen.assert_safe(limit=2)
    assert len(seen.most_out) == 2 and not any({"gpu-2", "gpu-3"} <= nodes for nodes in seen.cordoned_together)
    assert one <= 50 and three <= 50 + 2 * 12


def test_a_role_begins_with_the_plans_first_node_and_not_with_the_inventorys(tmp_path):
    with SimulatedCluster(tmp_path, nodes=2) as cluster:
        cluster.play("install", gpu_driver_version=OLD)
        cluster.api.call("POST", PODS, JOB)
        run = cluster.start_playbook(ROLES, gpu_confirm=True, gpu_driver_version=NEW, gpu_wait_for_jobs="job=training")
        try:
            run.wait_until(cluster.cordoned, "the first cordon")
            assert cluster.cordoned() == ["gpu-2"]
        finally:
            run.kill()

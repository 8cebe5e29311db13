"""A migration's modules up to the first cordon, on simulated nodes whose hosts' facts are made up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import lab
from lab.images import REPOSITORY, TEST_IMAGE
from support import builders as b
from support.playbooks import ROOT
from support.simulated_cluster import SimulatedCluster

pytestmark = pytest.mark.slow
GOOD, MISSING = "580.126.20", "580.999.99"


def migrate_until_pulled(cluster, version):
    common = {"cluster": {"kubeconfig": str(cluster.folder / "kubeconfig"), "helm_binary": str(lab.binary("helm"))}}
    operator = {
        "chart": str(cluster.charts[cluster.release]),
        "driver_version": version,
        "driver_repository": REPOSITORY,
    }
    host = b.host(expected_resources={b.GPU: 4})
    hosts = [{key: getattr(host, key) for key in ("name", "node", "facts", "rehearsal", "expected_resources")}]
    plan = {"operation": "migrate", "hosts": hosts, "operator": operator, "report_dir": str(cluster.folder / "reports")}
    step = {**common, "proof": {"test_image": TEST_IMAGE, "timeout": 90}}
    begun = {"phase": "begun", "operator": operator, "plan": "{{ ansible_facts._gpu_plan.begin }}"}
    tasks = [
        {"gpuops.nvidia.gpu_operator_plan": {**common, **plan}},
        {"gpuops.nvidia.gpu_operator_migrate": {**step, **begun}},
        {
            "gpuops.nvidia.gpu_operator_migrate": {
                **step,
                "phase": "pulled",
                "node": b.NODE,
                "kernel": "6.8.0-99-generic",
            }
        },
    ]
    playbook = cluster.folder / "steps.json"
    playbook.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    command = [Path(sys.executable).parent / "ansible-playbook", playbook]
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(ROOT / ".venv/collections")}
    return subprocess.run(command, env=environment, capture_output=True, text=True, input="", check=False)


def test_a_wrong_tag_changes_nothing_and_missing_headers_cordon_nothing(tmp_path):
    with SimulatedCluster(tmp_path, nodes=1) as cluster:
        status = {"nodeInfo": {"bootID": "boot-gpu-1", "machineID": "machine-gpu-1"}}
        cluster.api.patch("/api/v1/nodes/gpu-1/status", {"status": status})
        done = migrate_until_pulled(cluster, MISSING)
        assert f"driver:{MISSING}-ubuntu24.04: this plan hasn't tried the image" in done.stdout, done.stdout
        assert "Nothing was changed." in done.stdout.partition("can't pull the image")[2], done.stdout
        assert (cluster.held(), cluster.client("helm", "list", "-Aq")) == ([], "")

        cluster.set_fault("gpu-1", **{"no-headers": GOOD})
        assert "can't get the headers of kernel 6.8.0-99-generic" in migrate_until_pulled(cluster, GOOD).stdout
        assert cluster.cordoned() == []

        cluster.set_fault("gpu-1", **{"no-headers": None})
        done = migrate_until_pulled(cluster, GOOD)
        assert done.returncode == 0, done.stdout

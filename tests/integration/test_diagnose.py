"""The diagnose playbook without a cluster. Its one reachable host is this machine, which it only reads."""

import re

import pytest
import yaml

from support.playbooks import play

LOCAL = {"ansible_connection": "local", "ansible_become": False, "ansible_python_interpreter": "/usr/bin/python3"}


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "K8S_AUTH_HOST", "K8S_AUTH_KUBECONFIG", "K8S_AUTH_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    # An SSH client that fails as the real one does when nothing answers.
    ssh = tmp_path / "ssh"
    ssh.write_text("#!/bin/sh\necho 'ssh: connect to host gone port 22: No route to host' >&2\nexit 255\n")
    ssh.chmod(0o755)
    known = {"here": LOCAL, "gone": {"ansible_ssh_executable": str(ssh)}}

    def run(hosts, *arguments, **options):
        inventory = tmp_path / "hosts.yml"
        inventory.write_text(
            yaml.safe_dump({"gpu_nodes": {"hosts": {name: known[name] for name in hosts}}}, sort_keys=False)
        )
        return play("diagnose", *arguments, inventory=inventory, environment={"HOME": str(tmp_path)}, **options)

    return run


def failed(result):
    return set(re.findall(r"^(\S+) +: ok=.* failed=1", result.output, re.MULTILINE))


def test_nothing_to_look_at_is_an_error(diagnose):
    assert diagnose([], succeeds=False).errors("diagnose") == {"nothing-to-diagnose"}


def test_an_unreachable_host_is_a_finding_beside_the_others(diagnose):
    result = diagnose(["here", "gone"], succeeds=False)
    assert failed(result) == {"gone"}
    (finding,) = (found for found in result.reports["diagnose"]["findings"] if found["node"] == "gone")
    assert (finding["id"], finding["severity"]) == ("host-unreachable", "error")
    assert "No route to host" in finding["evidence"][0]
    assert set(result.statuses("diagnose")) == {"gone", "here"}
    assert "The cluster" in result.reports["diagnose"]["unseen"][0]


def test_the_report_is_written_when_every_host_is_unreachable(diagnose):
    assert diagnose(["gone"], succeeds=False).errors("diagnose") == {"host-unreachable"}


def test_a_limit_and_a_broken_kubeconfig_leave_the_hosts_diagnosis(diagnose, tmp_path):
    options = {"gpu_kubeconfig": str(tmp_path / "none"), "gpu_report_dir": "reports", "gpu_diagnose_bundle": "true"}
    result = diagnose(["gone", "here"], "--limit=here", "--check", succeeds=False, **options)
    assert (list(result.statuses("diagnose")), result.changed) == (["here"], 0)
    assert result.errors("diagnose") == {"cluster-unreachable"}
    assert "diagnose-bundle.tar.gz" in result.output


@pytest.mark.slow
def test_an_error_of_the_cluster_fails_no_host(diagnose, tmp_path):
    assert failed(diagnose(["here"], succeeds=False, gpu_kubeconfig=str(tmp_path / "none"))) == {"localhost"}


def test_a_host_can_be_set_aside_and_the_cluster_left_out(diagnose, tmp_path):
    options = {"gpu_kubeconfig": str(tmp_path / "none"), "gpu_diagnose_cluster": "false", "gpu_skip_nodes": "gone"}
    result = diagnose(["gone", "here"], **options)
    assert {finding["node"] for finding in result.reports["diagnose"]["findings"]} <= {"here"}
    assert any("gpu_skip_nodes" in line for line in result.reports["diagnose"]["unseen"])

"""The AWX workflow's jobs on the lab, from installed copies, with a team's settings in place of ours.

Plan and canary: the tarball, the oldest ansible-core and libraries, Helm 3, no pipelining, Python 3.8 on the nodes.
The other jobs: the git URL, the newest ansible-core, Helm 4.
"""

import pytest
import yaml

import lab
from support import awx, installs
from support.observer import Observer
from support.state import assert_migrated, phase_of
from support.toolboxes import PYTHON38, ROOT, controller, give_python38

pytestmark = [pytest.mark.lab, pytest.mark.slow]

TEAM_CONFIG = """\
[defaults]
strategy = free
private_role_vars = true
{}
[privilege_escalation]
become = true
"""
# A copy of C.utf8 is enough of a locale for apt and dpkg to pick their translations.
SPEAK_GERMAN = """
cp -r /usr/lib/locale/C.utf8 /usr/lib/locale/de_DE.utf8
echo LANG=de_DE.UTF-8 >/etc/default/locale
LANG=de_DE.UTF-8 LC_ALL= apt-cache policy apt
"""


@pytest.fixture(scope="module")
def controllers(tmp_path_factory):
    oldest, newest = controller("oldest"), controller("newest")
    return {
        "oldest": {
            "tools": oldest,
            "collections": installs.from_tarball(oldest, tmp_path_factory.mktemp("tarball")),
            "config": TEAM_CONFIG.format("inject_facts_as_vars = false"),
            "variables": {
                "gpu_helm_binary": str(lab.binary("helm3")),
                "ansible_python_interpreter": PYTHON38,
            },
        },
        "newest": {
            "tools": newest,
            "collections": installs.from_git(newest, tmp_path_factory.mktemp("git")),
            "config": TEAM_CONFIG.format("[connection]\npipelining = true"),
            "variables": {},
        },
    }


@pytest.fixture(scope="module")
def cluster(controllers, start_lab):
    running = start_lab("standalone", nodes=2)
    for node in running.nodes:
        give_python38(node.root)
        assert "Installiert" in node.run(SPEAK_GERMAN).stdout
    return running


@pytest.fixture(scope="module")
def credential(cluster):
    """What AWX's bearer-token credential sets, for the documented service account."""
    cluster.kubectl("apply", "--filename", ROOT / "docs/examples/rbac.yml")
    server = yaml.safe_load(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    return {
        "K8S_AUTH_HOST": server["server"],
        "K8S_AUTH_API_KEY": cluster.kubectl("create", "token", "gpuops", "--namespace=kube-system").stdout.strip(),
        "K8S_AUTH_VERIFY_SSL": "True",
        "K8S_AUTH_SSL_CA_CERT": server["certificate-authority"],
    }


def inventory_from_windows(cluster, variables):
    """Full names for Nodes that have short ones, the sudo user, and no kubeconfig. AWX keeps no order of hosts."""
    hosts = {f"{node.name}.example.test": {"ansible_host": node.address} for node in reversed(cluster.nodes)}
    shared = {**cluster.variables, "ansible_user": "admin", **variables}
    del shared["gpu_kubeconfig"]
    return "\ufeff# GPU hosts\r\n" + yaml.safe_dump(
        {"gpu_nodes": {"hosts": hosts, "vars": shared}}, line_break="\r\n", sort_keys=False
    )


def test_the_workflow_migrates_the_cluster(controllers, cluster, credential):
    answers = awx.untouched(awx.WORKFLOW["survey"])
    stats, phases, complaints = {}, {}, []
    jobs = [node for node in (*awx.success_path(), awx.NODES["diagnose"]) if "playbook" in node]

    with Observer(cluster) as seen:
        for node in jobs:
            setup = controllers["oldest" if node["id"] in ("plan", "canary") else "newest"]
            defaults = awx.untouched(awx.TEMPLATES[node["playbook"]]["survey"])
            job = awx.run_job(
                setup["tools"],
                node["playbook"],
                inventory=inventory_from_windows(cluster, setup["variables"]),
                config=setup["config"],
                variables={**defaults, **node.get("answers", {}), **stats, **answers},
                environment={**credential, "ANSIBLE_COLLECTIONS_PATH": setup["collections"]},
            )
            stats |= job.stats
            assert job.stats.get("gpu_plan_result", {}).get("canary") == (
                "gpu-1" if node["id"] in ("plan", "canary") else None
            )
            phases[node["id"]] = [phase_of(host) for host in cluster.nodes]
            assert ("ESTABLISH SSH CONNECTION FOR USER: admin" in job.output) == (node["id"] != "complete")
            if credential["K8S_AUTH_API_KEY"] in job.output + job.everything_written:
                complaints.append((node["id"], "shows the token"))
            lines = job.output.splitlines()
            complaints += [
                (node["id"], line) for line in lines if "DEPRECATION WARNING" in line or "Is it gpu_" in line
            ]

    assert complaints == []
    assert phases == {
        "plan": [None, None],
        "canary": ["done", "pending"],
        **{name: ["done", "done"] for name in ("rest", "verify", "complete", "diagnose")},
    }
    seen.assert_safe(limit=1)
    for node in cluster.nodes:
        assert_migrated(cluster, node)
    assert {name: result["errors"] for name, result in stats.items()} == {
        f"gpu_{name}_result": [] for name in ("plan", "migrate", "verify", "diagnose")
    }
    assert stats["gpu_migrate_result"]["remaining"] == []
    assert stats["gpu_migrate_result"]["nodes"]["gpu-2"] == "migrated"

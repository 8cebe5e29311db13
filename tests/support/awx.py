"""The AWX definitions, and a job run as AWX runs it: by ansible-runner, in a directory that is then thrown away."""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from support.toolboxes import ROOT, call

PROJECT = ROOT / "awx"
DEFINITIONS = yaml.safe_load((PROJECT / "definitions.yml").read_text())
TEMPLATES = {template["playbook"]: template for template in DEFINITIONS["awx_job_templates"]}
WORKFLOW = DEFINITIONS["awx_workflow"]
NODES = {node["id"]: node for node in WORKFLOW["nodes"]}


def success_path():
    node = WORKFLOW["nodes"][0]
    while "success" in node:
        yield node
        node = NODES[node["success"][0]]
    yield node


def untouched(survey):
    """The answers of someone who only clicks Next, as the API takes them. It refuses a blank choice."""
    answers = {question["variable"]: question.get("default", "") for question in survey}
    choices = {question["variable"] for question in survey if "choices" in question}
    return {name: answer for name, answer in answers.items() if answer or name not in choices}


@dataclass(frozen=True)
class Job:
    output: str
    stats: dict
    everything_written: str


def run_job(tools, playbook, *, inventory, config, variables, environment, succeeds=True):
    with tempfile.TemporaryDirectory(prefix="job-") as name:
        folder = Path(name)
        shutil.copytree(PROJECT, folder / "project")
        files = {"project/ansible.cfg": config, "inventory/hosts": inventory, "env/extravars": json.dumps(variables)}
        for path, text in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_bytes(text.encode())
        command = [Path(sys.executable).with_name("ansible-runner"), "run", ".", "--ident=job", "-vvv"]
        command += [f"--playbook=playbooks/{playbook}.yml"]
        output = call(tools, *command, cwd=folder, succeeds=succeeds, **environment)

        events = [json.loads(path.read_text()) for path in folder.glob("artifacts/job/job_events/*.json")]
        (stats,) = (event["event_data"] for event in events if event["event"] == "playbook_on_stats")
        own_record = folder / "artifacts/job/command"  # the runner's copy of the environment that it was given
        written = (path for path in folder.rglob("*") if path.is_file() and path != own_record)
        return Job(output, stats["artifact_data"], "\n".join(path.read_text(errors="replace") for path in written))

"""The loading playbook, run with the real awx.awx modules up to the point where they would call a server."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.variables import (
    complaint,
    role_options,
)
from support import awx
from support.toolboxes import ROOT, awx_collections, call

TOOLS = Path(sys.executable).parent
VARIABLES = {name: option for role in role_options().values() for name, option in role.items()}
PLAYBOOKS = {path.stem for path in ROOT.glob("playbooks/[a-z]*.yml")}
STOP_AFTER_VALIDATION = """

class ControllerAPIModule(AnsibleModule):
    def __init__(self, argument_spec, **rules):
        super().__init__(argument_spec, **rules)
        with open(environ["ACCEPTED"], "a") as accepted:
            accepted.write(dumps({"module": self._name.rpartition(".")[2], **self.params}) + "\\n")
        self.exit_json()
"""


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """The arguments that each module accepted, in order."""
    folder = tmp_path_factory.mktemp("awx")
    shutil.copytree(awx_collections(), folder / "collections")
    with (folder / "collections/ansible_collections/awx/awx/plugins/module_utils/controller_api.py").open(
        "a"
    ) as source:
        source.write(STOP_AFTER_VALIDATION)
    settings = json.dumps({"awx_project_url": "https://git.example.com/gpu.git", "awx_image": "example.com/ee:1"})
    environment = {"ANSIBLE_COLLECTIONS_PATH": folder / "collections", "ACCEPTED": folder / "accepted"}
    call(
        TOOLS,
        "ansible-playbook",
        awx.PROJECT / "load.yml",
        "-e",
        settings,
        cwd=folder,
        ANSIBLE_PIPELINING=1,
        **environment,
    )
    calls = [json.loads(line) for line in (folder / "accepted").read_text().splitlines()]
    return lambda module, key="name": {given[key]: given for given in calls if given["module"] == module}


def questions(template):
    return {question["variable"]: question for question in (template["survey_spec"] or {"spec": []})["spec"]}


def test_every_playbook_has_a_template_with_a_survey(loaded):
    templates = loaded("job_template", "playbook")
    assert set(templates) == {path.relative_to(awx.PROJECT).as_posix() for path in awx.PROJECT.glob("playbooks/*")}
    for name in PLAYBOOKS:
        template = templates[f"playbooks/{name}.yml"]
        assert template["survey_enabled"]
        assert questions(template)
        # AWX lists a file as a playbook only if a line starts with `hosts:` or a short `import_playbook:`.
        assert re.search(
            rf"^- import_playbook: gpuops.nvidia.{name}\s", (awx.PROJECT / template["playbook"]).read_text(), re.M
        )
    assert set(awx.TEMPLATES) - PLAYBOOKS == {"fail_workflow"}


def test_every_survey_variable_exists_and_takes_the_answers_on_offer(loaded):
    for template in (*loaded("job_template").values(), *loaded("workflow_job_template").values()):
        for name, question in questions(template).items():
            assert question["question_name"]
            assert question["type"] in ("text", "textarea", "multiplechoice")
            assert isinstance(question["required"], bool)
            option = VARIABLES[name]
            if option["type"] == "bool" or "choices" in option:
                assert question["default"] in question["choices"]
                assert [complaint(name, answer, option) for answer in question["choices"]] == [None, None]
            if "default" in question:
                assert question["default"] == str(option["default"]).lower()


def test_only_prepare_is_sliced_and_it_gets_no_token(loaded):
    templates = loaded("job_template")
    assert {name for name, template in templates.items() if template["job_slice_count"] != 1} == {"GPU prepare"}
    assert not any(template["ask_job_slice_count_on_launch"] for template in templates.values())
    assert templates["GPU prepare"]["credentials"] == ["GPU nodes"]
    assert templates["GPU migrate"]["credentials"] == ["GPU nodes", "GPU cluster"]


def test_the_workflow_asks_before_each_disruption_and_diagnoses_each_failure(loaded):
    nodes, templates = loaded("workflow_job_template_node", "identifier"), loaded("job_template")
    path = [nodes["plan"]]
    while path[-1]["success_nodes"]:
        path += [nodes[name] for name in path[-1]["success_nodes"]]
    assert [(node["unified_job_template"] or "approval", node["limit"], node["extra_data"]) for node in path] == [
        ("GPU plan", None, None),
        ("approval", None, None),
        ("GPU migrate", "gpu_nodes[0]", {"gpu_confirm": "true"}),
        ("approval", None, None),
        ("GPU migrate", None, {"gpu_confirm": "true"}),
        ("GPU verify", None, None),
    ]
    for node in path:
        assert node["failure_nodes"] == ([] if node["approval_node"] else ["diagnose"])
    assert nodes["diagnose"]["always_nodes"] == ["failed"]
    assert "gpu_confirm" not in questions(loaded("workflow_job_template")["GPU migration"])

    made = set()
    for name, node in nodes.items():
        assert {*node["success_nodes"], *node["failure_nodes"], *node["always_nodes"]} <= made
        made.add(name)
        if node["unified_job_template"]:  # AWX refuses what the template doesn't ask for
            template = templates[node["unified_job_template"]]
            assert set(node["extra_data"] or ()) <= set(questions(template))
            assert template["ask_limit_on_launch"] or not node["limit"]


def test_diagnose_is_scheduled(loaded):
    (schedule,) = loaded("schedule").values()
    assert (schedule["unified_job_template"], "FREQ=DAILY" in schedule["rrule"]) == ("GPU diagnose", True)


def test_the_failure_path_ends_in_a_failure(tmp_path):
    output = call(TOOLS, "ansible-playbook", awx.PROJECT / "playbooks/fail_workflow.yml", cwd=tmp_path, succeeds=False)
    assert "An earlier job of this workflow failed" in output

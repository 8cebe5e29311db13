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
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations import OPERATIONS
from support import awx
from support.toolboxes import ROOT, awx_collections, call

TOOLS = Path(sys.executable).parent
VARIABLES = {name: option for role in role_options().values() for name, option in role.items()}
PLAYBOOKS = {path.stem for path in ROOT.glob("playbooks/[a-z]*.yml")}
LINKS = ("success_nodes", "failure_nodes", "always_nodes")
PACE = {f"gpu_{name}" for name in ("max_unavailable", "skip_nodes", "stop_after", "on_failure", "canary")}
STOP_AFTER_VALIDATION = """

class ControllerAPIModule(AnsibleModule):
    def __init__(self, argument_spec, **rules):
        super().__init__(argument_spec, **rules)
        # AWX 24.6.1 answers 404: the module gives a node's links to its approval's template too.
        linked = any(self.params.get(f"{kind}_nodes") is not None for kind in ("success", "failure", "always"))
        if self.params.get("approval_node") and linked:
            self.fail_json(msg="The requested object could not be found at /api/v2/workflow_approval_templates/")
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

    def objects(module, key="name"):
        """A later call changes only what it gives, and can link only to what is there."""
        made = {}
        for given in (given for given in calls if given["module"] == module):
            links = (name for kind in LINKS for name in given.get(kind) or ())
            assert set(links) <= set(made)
            known = {name: value for name, value in given.items() if value is not None}
            made[given[key]] = {**made.get(given[key], given), **known}
        return made

    return objects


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
    assert set(awx.TEMPLATES) - PLAYBOOKS == {"fail_workflow", "require_migrated"}


def test_every_survey_variable_exists_and_takes_the_answers_on_offer(loaded):
    for template in (*loaded("job_template").values(), *loaded("workflow_job_template").values()):
        for name, question in questions(template).items():
            assert question["question_name"]
            assert question["type"] in ("text", "textarea", "multiplechoice")
            assert isinstance(question["required"], bool)
            option = VARIABLES[name]
            if option["type"] == "bool" or "choices" in option:
                complaints = [complaint(name, answer, option) for answer in question["choices"]]
                assert complaints == [None] * len(option.get("choices", (False, True)))
            # A default, or an answer that can't be left out, would beat the inventory.
            assert (question.get("default"), question["required"]) == (
                ("false", True) if name == "gpu_confirm" else (None, False)
            )


def test_every_template_that_takes_nodes_out_asks_about_the_pace(loaded):
    """AWX accepts a launch with a variable that no question asks for, and ignores it."""
    templates = loaded("job_template")
    for name in OPERATIONS:
        assert {*PACE, "gpu_confirm"} <= set(questions(templates[f"GPU {name}"]))


def test_no_template_is_sliced_and_prepare_gets_no_token(loaded):
    """A slice that a limit or a disabled host leaves empty fails the job."""
    templates = loaded("job_template")
    assert {template["job_slice_count"] for template in templates.values()} == {1}
    assert not any(template["ask_job_slice_count_on_launch"] for template in templates.values())
    assert templates["GPU prepare"]["credentials"] == ["GPU nodes"]
    assert templates["GPU migrate"]["credentials"] == ["GPU nodes", "GPU cluster"]


def test_the_workflow_asks_before_each_disruption_and_diagnoses_each_failure(loaded):
    nodes, templates = loaded("workflow_job_template_node", "identifier"), loaded("job_template")
    path = [nodes["plan"]]
    while path[-1]["success_nodes"]:
        path += [nodes[name] for name in path[-1]["success_nodes"]]
    assert [(node["unified_job_template"] or "approval", node["limit"], node["extra_data"]) for node in path] == [
        ("GPU plan", None, {"gpu_canary": "true"}),
        ("approval", None, None),
        ("GPU migrate", None, {"gpu_confirm": "true", "gpu_canary": "true"}),
        ("approval", None, None),
        ("GPU migrate", None, {"gpu_confirm": "true", "gpu_canary": "false"}),
        ("GPU verify", None, None),
        ("GPU require_migrated", None, None),
    ]
    for node in path[:-1]:
        assert node["failure_nodes"] == ([] if node["approval_node"] else ["diagnose"])
    assert nodes["diagnose"]["always_nodes"] == ["failed"]
    assert not any(path[-1][kind] for kind in LINKS)  # with a failure path, AWX would call its failure handled
    assert not {"gpu_confirm", "gpu_canary"} & set(questions(loaded("workflow_job_template")["GPU migration"]))

    for node in nodes.values():
        if node["unified_job_template"]:  # AWX refuses what the template doesn't ask for
            template = templates[node["unified_job_template"]]
            assert set(node["extra_data"] or ()) <= set(questions(template))


def test_diagnose_is_scheduled_and_patch_waits_to_be_switched_on(loaded):
    diagnose, patch = loaded("schedule").values()
    assert (diagnose["unified_job_template"], "FREQ=DAILY" in diagnose["rrule"]) == ("GPU diagnose", True)
    assert (patch["unified_job_template"], patch["enabled"]) == ("GPU patch", False)
    assert patch["extra_data"] == {"gpu_confirm": "true"}


def test_the_failure_path_ends_in_a_failure(tmp_path):
    output = call(TOOLS, "ansible-playbook", awx.PROJECT / "playbooks/fail_workflow.yml", cwd=tmp_path, succeeds=False)
    assert "An earlier job of this workflow failed" in output


@pytest.mark.parametrize("remaining", [[], ["gpu-2"]])
def test_the_workflow_fails_while_a_node_remains(tmp_path, remaining):
    artifacts = json.dumps({"gpu_migrate_result": {"remaining": remaining}})
    playbook = awx.PROJECT / "playbooks/require_migrated.yml"
    output = call(TOOLS, "ansible-playbook", playbook, "-e", artifacts, cwd=tmp_path, succeeds=not remaining)
    assert ("Not migrated yet: gpu-2" in output) == bool(remaining)

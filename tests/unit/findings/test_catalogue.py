import re
import subprocess
import sys
from pathlib import Path

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.catalogue import CATALOGUE, MAX_EVIDENCE, for_a_run
from support import diagnosis_cases, findings_page, refusal_cases
from support.host_tree import COLLECTIONS

PLUGINS = Path(__file__).parents[3] / "plugins"


def test_the_docs_page_is_current():
    assert findings_page.PAGE.read_text() == findings_page.render(), "Run `make docs`."


def test_every_rule_has_a_case_and_a_near_miss():
    """The planners' own findings are tested with the planners."""
    rules = "".join(
        path.read_text() for path in PLUGINS.rglob("*.py") if not path.stem.endswith(("_kinds", "misspelt"))
    )
    declared = set(re.findall(r'declare\(\s*"([\w-]+)"', rules))
    assert len(declared) > 100
    assert declared - {*diagnosis_cases.CASES, *refusal_cases.CASES} == set()


def test_every_problem_that_a_node_can_report_is_listed():
    source = "".join(path.read_text() for path in PLUGINS.rglob("*.py"))
    reported = set(re.findall(r'(?:Problem|Refusal)\(\s*"([\w-]+)"', source))
    assert len(reported) > 20
    assert reported - set(CATALOGUE) == set()


def test_every_action_knows_every_finding():
    package = "ansible_collections.gpuops.nvidia.plugins.plugin_utils"
    code = f"import {package}.ansible.cluster_action, {package}.checks.catalogue as c; print(*c.CATALOGUE)"
    known = subprocess.check_output([sys.executable, "-c", code], env={"PYTHONPATH": str(COLLECTIONS)}, text=True)
    source = "".join(path.read_text() for path in PLUGINS.rglob("*.py"))
    assert set(re.findall(r'declare\(\s*"([\w-]+)"', source)) - {"some-id"} <= set(
        known.split()
    )  # a docstring's example


def test_evidence_is_bounded():
    finding = CATALOGUE["bare-pods"]("gpu-1", "", ["x" * 5000] * 100)
    assert len(finding.evidence) == MAX_EVIDENCE + 1
    assert (len(finding.evidence[0]), finding.evidence[-1]) == (1000, "and 80 more")


def test_a_run_goes_past_only_a_warning_that_says_why_it_is_harmless():
    warnings = [CATALOGUE[name]("gpu-1", severity="warning") for name in ("node-cordoned", "bare-pods")]
    assert [found.severity for found in for_a_run(warnings)] == ["warning", "error"]
    planned = {name for name, kind in CATALOGUE.items() if kind.severity == "warning"} - set(diagnosis_cases.CASES)
    assert [name for name in planned if not CATALOGUE[name].harmless] == []

"""Following a refusal's remedy gives a plan without errors, from the user's variables to the operator's values."""

import json
import re
import shutil
from pathlib import Path

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks import rollout_kinds, run_kinds
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.catalogue import CATALOGUE
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.crd_schema import schema_problems, spec_schema
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import unknown_values
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.finding import ERROR
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate import operation
from support import builders as b
from support import diagnosis_cases, refusal_cases
from support.planning import plan_migration, read_chart
from support.remedies import CHARTS, ELSEWHERE, ON_THE_HOST, REMEDIES
from support.simulated_cluster import stand_in_charts

EVERY = {f"{name}-{index}": (name, one) for name, all_ in REMEDIES.items() for index, one in enumerate(all_, 1)}
# The chart uses these itself, and the ClusterPolicy has them under other names or not at all.
NOT_IN_THE_POLICY = ("nfd", "node-feature-discovery", "operator__tolerations", "driver__nvidiaDriverCRD")
# Values that NVIDIA's templates read, though their defaults leave them out.
TEMPLATES = "toYaml .Values.toolkit.env toYaml .Values.devicePlugin.env"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return stand_in_charts(tmp_path_factory.mktemp("charts"))


@pytest.fixture(scope="module")
def nvidias(upstream, tmp_path_factory):
    """Charts with NVIDIA's default values and CRDs, and no templates."""
    folder = tmp_path_factory.mktemp("upstream")
    for version in CHARTS:
        shutil.copytree(upstream / "gpu-operator" / version, folder / version)
        (folder / version / "Chart.yaml").write_text(f"{{name: gpu-operator, version: {version}}}")
    return {version: folder / version for version in CHARTS}


def errors(checked_plan):
    return [finding for finding in checked_plan.findings if finding.severity == ERROR]


def follow(name, remedy, charts, version):
    refusals = [found for found in errors(plan_migration(charts, version, **remedy.before)) if found.id == name]
    assert refusals, "the setup isn't refused"
    assert remedy.says.lower() in refusals[0].fix.lower()
    checked_plan = plan_migration(charts, version, **remedy.after)
    assert errors(checked_plan) == []
    assert (
        any(map(checked_plan.fleet.takes_turn, checked_plan.plan.nodes))
        or remedy.then.get("gpu_driver_owner") == "host"
    ), "no node would be migrated"
    return checked_plan


@pytest.mark.parametrize("case", EVERY)
def test_the_remedy_clears_the_plan(stand_ins, case):
    name, remedy = EVERY[case]
    follow(name, remedy, stand_ins, "v26.3.3" if "v26.3.3" in remedy.charts else remedy.charts[0])


@pytest.mark.parametrize("version", CHARTS)
def test_the_remedies_hold_with_nvidias_defaults_and_name_only_real_values(nvidias, version):
    chart = read_chart(nvidias[version])
    (policy,) = (spec_schema(crd) for crd in chart.parsed_crds() if crd["spec"]["names"]["kind"] == "ClusterPolicy")
    for case, (name, remedy) in EVERY.items():
        if version in remedy.charts:
            follow(name, remedy, nvidias, version)
            given = {path: value for path, value in remedy.after["values"].items() if value is not ...}
            assert unknown_values(b.changed({}, **given), chart.defaults, TEMPLATES) == [], case
            in_policy = {path: value for path, value in given.items() if not path.startswith(NOT_IN_THE_POLICY)}
            problems = schema_problems(policy, b.changed({}, **in_policy), "spec")
            assert [problem for problem in problems if not problem.endswith(" is missing.")] == [], case


def test_the_evidence_of_a_taint_has_the_entries_to_repeat(stand_ins):
    (finding,) = errors(plan_migration(stand_ins, "v26.3.3", cluster=refusal_cases.tainted(refusal_cases.TAINT)))
    lists = dict(line.partition(" by ")[2].split(": ", 1) for line in finding.evidence)
    values = {name.replace(".", "__"): [*json.loads(text), refusal_cases.TAINT] for name, text in lists.items()}
    assert all(b.TOLERATE_GPU in entries for entries in values.values())
    assert not errors(plan_migration(stand_ins, "v26.3.3", None, refusal_cases.tainted(refusal_cases.TAINT), values))


def test_every_refusal_has_its_remedy_followed():
    only_diagnosed = set(diagnosis_cases.CASES) - set(refusal_cases.CASES)
    elsewhere = {name for names in ELSEWHERE.values() for name in names.split()}
    refusals = {name for name, kind in CATALOGUE.items() if kind.severity == ERROR} - only_diagnosed - elsewhere
    assert refusals - {*REMEDIES, *ON_THE_HOST} == set()
    assert {*REMEDIES, *ON_THE_HOST, *elsewhere} <= set(CATALOGUE)


def test_the_planner_gives_none_of_those_that_are_left_to_other_playbooks():
    source = "".join(path.read_text() for path in Path(operation.__file__).parent.glob("*.py"))
    named = {
        getattr(run_kinds, name, None) or getattr(rollout_kinds, name) for name in re.findall(r"\bkinds\.(\w+)", source)
    }
    followed_elsewhere = {"snapshot-missing", "plugin-change-unfinished"}  # by a rollback, and by device_plugin
    assert {kind.id for kind in named if kind.severity == ERROR} - set(REMEDIES) == followed_elsewhere


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_the_hosts_refusals_point_at_tests_that_have_them(name):
    path, test = ON_THE_HOST[name].split("::")
    text = (Path(__file__).parents[2] / path).read_text()
    assert f"def {test}(" in text and f'"{name}"' in text

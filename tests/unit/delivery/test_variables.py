import re
from pathlib import Path

import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.misspellings import PROTECTING, misspellings
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.variables import (
    complaint,
    role_options,
)

ROOT = Path(__file__).parents[3]
ROLES = role_options()
KNOWN = {name: option for role in ROLES.values() for name, option in role.items()}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gpu_confrim", "gpu_confirm"),
        ("GPU_CONFIRM", "gpu_confirm"),
        ("gpu_host", "gpu_hosts"),
        ("gpu_chart_version", "gpu_operator_chart_version"),
        ("gpu_operator_value_files", "gpu_operator_values_files"),
        ("device_plugin_verison", "device_plugin_version"),
    ],
)
def test_a_near_miss_gets_the_real_name(typed, meant):
    assert [found.nearest for found in misspellings([typed], KNOWN)] == [meant]


def test_our_names_our_results_and_the_users_own_pass():
    others = ["gpu_count", "gpu_model", "gpu_type", "confirm"]
    others += re.findall(r"\b_[a-z_]+", "".join(path.read_text() for path in ROOT.glob("roles/*/*/*.yml")))
    others += [f"gpu_{path.stem}_result" for path in ROOT.glob("playbooks/[a-z]*.yml")]
    assert misspellings([*KNOWN, *others, "host_driver_purge_rehearsal"], KNOWN) == []


@given(st.sampled_from(sorted(name for name in KNOWN if name.startswith("gpu_"))), st.data())
def test_a_dropped_letter_is_always_noticed(name, data):
    at = data.draw(st.integers(len("gpu_"), len(name) - 1))
    typed = name[:at] + name[at + 1 :]
    assume(typed not in KNOWN)
    (found,) = misspellings([typed], KNOWN)
    assert found.harmful == (found.nearest in PROTECTING)


@pytest.mark.parametrize(
    ("typed", "harmful"),
    [
        ("gpu_wait_for_job", True),
        ("gpu_skipnodes", True),
        ("gup_skip_nodes", True),
        ("gpu_skip_hosts", True),
        ("gpu_kube_context", True),
        ("gpu_operator_skip_nodes", True),
        ("device_plugin_max_unavailable", True),
        ("gpu_operater_values", True),
        ("gpu_confrim", False),
        ("gpu_node_label", False),
    ],
)
def test_a_near_miss_is_harmful_if_the_setting_protects_or_limits(typed, harmful):
    assert [found.harmful for found in misspellings([typed], KNOWN)] == [harmful]
    assert set(KNOWN) >= PROTECTING


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("gpu_confirm", [True, False, "false", "True", "yes", "0", 1, None], ["", "y", "maybe", 2]),
        ("gpu_drain_timeout", [600, "600", " 5 "], ["", None, "10m", 1.5, True, [], -5, 0, 10**12]),
        ("gpu_lease_timeout", [0], [-1]),
        ("gpu_skip_nodes", [None, "", "a, b", ["a", 7]], [{"a": None}, [["a"]], [{"a": 1}], True]),
        ("gpu_wait_for_jobs", [None, "job=a", "a in (b, c), !d"], [{"job": "a"}, ["job=a"], "job: a", "a=b c=d"]),
        ("gpu_context", [None, "prod", 1], [["prod"], False]),
        ("gpu_operator_chart_version", ["26.10"], [26.10]),
        ("gpu_operator_values", [None, {}, '{"a": 1}'], [[{"a": 1}], "values.yaml"]),
        ("gpu_operator_proxy", [{"NO_PROXY": [".svc"], "http_proxy": None}], [{"http": "a"}, "http://proxy:3128"]),
        ("gpu_operator_registry_mirrors", [{"nvcr.io": "m:5000/nvcr/"}], [{"nvcr.io": "https://m"}, {"a": ["b"]}]),
        ("unattended_upgrades_extra_patterns", [["a"]], [None]),
        ("gpu_driver_owner", ["host"], ["", "Host", ["host"]]),
    ],
)
def test_values_are_judged_as_their_readers_take_them(name, good, bad):
    assert [value for value in (*good, *bad) if complaint(name, value, KNOWN[name])] == bad


@pytest.mark.parametrize("role", sorted(path.parent.name for path in ROOT.glob("roles/*/defaults")))
def test_the_spec_that_the_reference_shows_agrees_with_the_defaults(role):
    defaults = yaml.safe_load((ROOT / "roles" / role / "defaults/main.yml").read_text())
    assert set(defaults) - set(KNOWN) == set()
    plain = {name: value for name, value in defaults.items() if not re.search(r"\{\{", str(value))}
    assert {name: KNOWN[name].get("default") for name in plain} == plain

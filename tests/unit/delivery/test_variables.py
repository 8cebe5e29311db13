import re
from pathlib import Path

import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.variables import (
    complaint,
    misspellings,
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
    assert misspellings([typed], KNOWN, ROLES) == {typed: meant}


def test_our_names_our_results_and_the_users_own_pass():
    others = ["gpu_count", "gpu_model", "gpu_type", "_gpu_host", "confirm"]
    others += [f"gpu_{path.stem}_result" for path in ROOT.glob("playbooks/[a-z]*.yml")]
    assert misspellings([*KNOWN, *others, "host_driver_purge_rehearsal"], KNOWN, ROLES) == {}


@given(st.sampled_from(sorted(name for name in KNOWN if name.startswith("gpu_"))), st.data())
def test_a_dropped_letter_is_always_noticed(name, data):
    at = data.draw(st.integers(len("gpu_"), len(name) - 1))
    typed = name[:at] + name[at + 1 :]
    assume(typed not in KNOWN)
    assert misspellings([typed], KNOWN, ROLES)[typed] in KNOWN


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("gpu_confirm", [True, False, "false", "True", "yes", "0", 1], ["", None, "y", "maybe", 2]),
        ("gpu_drain_timeout", [600, "600", " 5 "], ["", None, "10m", 1.5, True, []]),
        ("gpu_driver_owner", ["host"], ["", "Host", ["host"]]),
    ],
)
def test_values_are_judged_as_their_readers_take_them(name, good, bad):
    assert [value for value in (*good, *bad) if complaint(name, value, KNOWN[name])] == bad


@pytest.mark.parametrize("role", sorted(path.name for path in ROOT.glob("roles/*")))
def test_the_spec_that_the_reference_shows_agrees_with_the_defaults(role):
    defaults = yaml.safe_load((ROOT / "roles" / role / "defaults/main.yml").read_text())
    assert set(defaults) - set(KNOWN) == set()
    plain = {name: value for name, value in defaults.items() if not re.search(r"\{\{", str(value))}
    assert {name: KNOWN[name].get("default") for name in plain} == plain

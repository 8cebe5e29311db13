"""The operator's Helm values."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.options import documented_options
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.misspelt import check_values
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import (
    changed_paths,
    leaves,
    lookup,
    merge,
    reverted,
    tree,
    unknown_values,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.change import is_paused, paused, resumed
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.driver_groups import GROUP_MODE
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import (
    OperatorSettings,
    mirrored_image,
    operator_values,
    with_safe_manager,
)

RELEASES = ("v25.3.0", "v25.10.1", "v26.3.3", "v26.7.0")
DEFAULTS = {"driver": {"repository": "nvcr.io/nvidia", "version": "1", "rdma": {"enabled": False}, "env": []}}
CHART = {"driver": {"rdma": {"enabled": False}}, "ccManager": {"enabled": False, "a.b/c": "e"}, "labels": {}}
EVERYTHING = OperatorSettings(
    driver_version="580.126.20",
    rdma=True,
    registry_mirrors={"nvcr.io": "mirror.test/nvcr", "ghcr.io": "mirror.test/ghcr"},
    pull_secrets=("mirror",),
    proxy={"https_proxy": "http://proxy.test"},
)
keys = st.sampled_from(["a", "b", "driver"])
trees = st.dictionaries(keys, st.recursive(st.integers(0, 3), lambda below: st.dictionaries(keys, below, min_size=1)))


@given(trees, trees)
def test_the_later_layer_wins_and_merging_it_again_changes_nothing(below, above):
    merged = merge(below, above)
    assert dict(leaves(above)).items() <= dict(leaves(merged)).items()
    assert merge(merged, above) == merged


@given(trees, st.sampled_from([{}, {"updateStrategy": "RollingUpdate"}, {"priorityClassName": "high"}]))
def test_a_pause_is_undone_exactly_however_often_it_was_made(others, daemonsets):
    values = {**others, **({"daemonsets": daemonsets} if daemonsets else {})}
    assert paused(values)["daemonsets"]["updateStrategy"] == "OnDelete"
    assert resumed(paused(paused(values))) == values


def test_the_users_own_on_delete_is_no_pause():
    assert not is_paused(paused({"daemonsets": {"updateStrategy": "OnDelete"}}))


@given(st.sampled_from(["mirror.test", "nvcr.io/copy", "mirror.test/"]), st.sampled_from(["nvcr.io", "nvcr.io/"]))
def test_an_image_is_mirrored_once_and_only_at_a_whole_name(mirror, origin):
    moved = mirrored_image("nvcr.io/nvidia", {origin: mirror})
    assert moved == mirrored_image(moved, {origin: mirror}) == f"{mirror.rstrip('/')}/nvidia"
    assert mirrored_image("nvcr.io.test/nvidia", {origin: mirror}) == "nvcr.io.test/nvidia"


def test_the_users_values_go_over_ours_and_keep_the_proxy():
    own = {"driver": {"rdma": {"enabled": True}, "env": [{"name": "DEBUG", "value": "1"}]}}
    values = operator_values(OperatorSettings(proxy={"no_proxy": "x"}, values=own), DEFAULTS, {}, {})
    assert values["driver"]["rdma"]["enabled"] is True
    assert [entry["name"] for entry in values["driver"]["env"]] == ["NO_PROXY", "no_proxy", "DEBUG"]


def test_what_is_not_asked_for_stays_as_installed_and_rdma_starts_off():
    installed = {"driver": {"version": "570.172.08", "rdma": {"enabled": True}}, "mig": {"strategy": "mixed"}}
    values = operator_values(OperatorSettings(), DEFAULTS, {}, installed)
    assert dict(leaves(installed)).items() <= dict(leaves(values)).items()
    assert lookup(operator_values(OperatorSettings(), DEFAULTS, {}, {}), "driver.rdma.enabled") is False


def test_without_the_upgrade_controller_the_manager_keeps_off_the_cordon():
    values = with_safe_manager({"driver": {"upgradePolicy": {"autoUpgrade": False}}}, DEFAULTS)
    assert {"name": "ENABLE_GPU_POD_EVICTION", "value": "false"} in values["driver"]["manager"]["env"]
    assert with_safe_manager({}, DEFAULTS) == {}


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"fabricManager": {"enabled": True}}, "starts Fabric Manager"),
        ({"driver": {"verison": "1"}}, "driver.version?"),
    ],
)
def test_an_unknown_value_gets_advice(values, advice):
    (warning,) = unknown_values(values, DEFAULTS, "")
    assert advice in str(warning)


def test_a_value_that_only_the_templates_mention_is_known():
    assert not unknown_values({"driver": {"args": ["-v"]}}, DEFAULTS, "{{ toYaml .Values.driver.args }}")


@pytest.mark.parametrize("release", RELEASES)
def test_nvidias_chart_knows_every_value_of_ours(upstream, release):
    defaults = yaml.safe_load((upstream / "gpu-operator" / release / "values.yaml").read_text())
    values = merge(operator_values(EVERYTHING, defaults, {}, {}), GROUP_MODE)
    assert operator_values(EVERYTHING, defaults, {}, values) == values
    # The templates take pull secrets for every image; the defaults leave a few of them out.
    unknown = unknown_values(values, defaults, "")
    assert [warning for warning in unknown if ".imagePullSecrets" not in warning.name] == []
    repositories = [value for path, value in leaves(merge(defaults, values)) if path[-1] == "repository" and value]
    assert {repository.partition("/")[0] for repository in repositories} == {"mirror.test"}


keys = st.sampled_from("abc")
entries = st.lists(st.fixed_dictionaries({"name": keys, "value": keys}), min_size=1, unique_by=lambda e: e["name"])
sections = st.dictionaries(
    keys, st.fixed_dictionaries({}, optional={"env": entries, "x": keys, "y": keys}).filter(bool)
)


@given(sections, sections, sections)
def test_a_revert_takes_back_the_migrations_values_and_no_later_one(adopted, migration, later):
    migrated = merge(adopted, migration)
    ours, now = changed_paths(adopted, migrated), merge(migrated, later)
    assert reverted(migrated, adopted, ours) == adopted
    result = reverted(now, adopted, ours)
    assert not changed_paths(adopted, result) & ours
    assert changed_paths(now, result) <= ours


def from_options(**given_):
    defaults = {
        key: option.get("default") for key, option in documented_options("gpu_run")["operator"]["options"].items()
    }
    return OperatorSettings.from_options({**defaults, **given_})


@pytest.mark.parametrize("no_proxy", [["10.0.0.0/8", ".svc"], "10.0.0.0/8, .svc"])
def test_lists_are_taken_as_people_write_them(no_proxy):
    settings = from_options(proxy={"no_proxy": no_proxy}, pull_secrets=["one, two"])
    assert (settings.proxy, settings.pull_secrets) == ({"no_proxy": "10.0.0.0/8,.svc"}, ("one", "two"))


def test_a_mirror_also_holds_for_the_repositories_that_the_user_names():
    group = {"name": "a", "nodeSelector": {"a": "b"}, "repository": "nvcr.io/own"}
    own = {"toolkit": {"repository": "nvcr.io/own"}}
    settings = from_options(registry_mirrors={"nvcr.io": "mirror.test"}, driver_groups=[group], values=own)
    assert settings.groups[0].spec["repository"] == "mirror.test/own"
    assert operator_values(settings, {}, {}, {})["toolkit"]["repository"] == "mirror.test/own"


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("driver.upgradePolicy.waitForCompleton.podSelector", "setting-misspelt"),
        ("driver.waitForCompletion.timeoutSeconds", "setting-misspelt"),
        ("daemonsets.toleration", "setting-misspelt"),
        ("driver.rdma.enable", "setting-misspelt"),
        ("fabricManager.enabled", "value-unknown"),
    ],
)
def test_a_near_miss_of_a_value_that_protects_is_refused(name, finding):
    assert [found.id for found in check_values(unknown_values(tree({name: 1}), CHART, ""))] == [finding]


def test_a_key_with_dots_is_refused_unless_it_is_a_labels():
    values = {"driver.rdma.enabled": True, "labels": {"example.com/team": "a"}, "ccManager": {"a.b/c": "d"}}
    (found,) = check_values(unknown_values(values, CHART, ""))
    assert (found.id, "Nest its parts" in found.summary) == ("setting-misspelt", True)

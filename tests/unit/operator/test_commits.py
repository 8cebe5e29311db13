"""What a commit's files hold, and when its fields count as deployed."""

from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.settings import ProofSettings
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.workloads import DaemonSet
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.gitops.edits import policy_target, write_object
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.gitops.fields import Field, differences
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.gitops.plugin import OwnedPlugin
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports.commit_files import commit_file_text
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import SavedPlugin

TARGET, SECRET = policy_target(), "correct-horse"
WORDS = st.sampled_from(["a", "b", "c"])
ENV = st.lists(st.fixed_dictionaries({"name": WORDS, "value": WORDS}), min_size=1, max_size=2)
SECTION = st.fixed_dictionaries({}, optional={"version": WORDS, "count": st.integers(1, 2), "env": ENV})
SPECS = st.dictionaries(WORDS, SECTION.filter(bool))
ON_GPUS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def complaints(fields, live):
    return [text for field in fields if (text := field.complaint(live))]


def overlaid(values, overlay):
    """As Helm does it."""
    if not (isinstance(overlay, dict) and isinstance(values, dict)):
        return overlay
    merged = {**values, **{key: overlaid(values.get(key), value) for key, value in overlay.items()}}
    return {key: value for key, value in merged.items() if value is not None}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(SPECS, SPECS)
def test_a_difference_is_met_after_the_change_and_not_before_whatever_else_the_user_sets(before, after):
    fields = list(differences(TARGET, before, after))
    assert not complaints(fields, {key: {**section, "own": 1} for key, section in after.items()})
    assert bool(complaints(fields, before)) == (before != after)


def test_only_the_changed_part_of_a_container_counts_and_quantities_may_be_rewritten():
    def pod(memory, image):
        return {"containers": [{"name": "a", "image": image, "resources": {"limits": {"memory": memory}}}]}

    fields = list(differences(TARGET, pod("350Mi", "default"), pod("1024Mi", "default")))
    assert not complaints(fields, pod("1Gi", "the user's"))
    assert complaints(fields, pod("1G", "default"))
    assert Field(TARGET, ("version",), "580.10").complaint({"version": "580.1"})


def test_an_object_must_lose_what_it_had_beyond_ours_and_no_complaint_has_a_value():
    body = {**TARGET.body, "spec": {"version": "2"}}
    existing = {**body, "spec": {"version": "2", "args": [SECRET]}}
    fields = write_object("Flux", body, existing).fields
    assert complaints(fields, existing) == ["ClusterPolicy cluster-policy: spec.args is still set"]
    assert not complaints(fields, body)


@pytest.mark.parametrize(
    "content",
    [
        {"driver": {"env": [{"name": "NGC", "value": SECRET}]}},
        {"driver": {"env": [{"name": "HTTPS_PROXY", "value": f"http://bob:{SECRET}@proxy:3128"}]}},
        {"exporter": {"password": 123456789}},
        {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "spec": {"args": [f"--licence={SECRET}"]}},
    ],
)
def test_a_file_with_a_secret_left_out_cannot_be_deployed_until_it_is_filled_in(content):
    text = commit_file_text(content)
    assert SECRET not in text and "123456789" not in text
    with pytest.raises(yaml.YAMLError, match="undefined alias"):
        yaml.safe_load(text)
    assert yaml.safe_load(text.replace("*YOUR_VALUE", "mine")).keys() == content.keys()


@pytest.mark.parametrize(
    "content",
    [
        {"driver": {"version": "580.10", "startupProbe": {"failureThreshold": 300}}, "affinity": None},
        {"toolkit": {"env": [{"name": "CONTAINERD_SOCKET", "value": "/run/k3s/containerd/containerd.sock"}]}},
        {"devicePlugin": {"config": {"data": {"any": "version: v1\nflags: {}\n"}}}},
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"nvidia.conf": "NVreg_EnableGpuFirmware=0\n"}},
    ],
)
def test_what_we_carry_over_is_written_as_it_is(content):
    assert yaml.safe_load(commit_file_text(content)) == content


@pytest.mark.parametrize(
    "affinity",
    [None, {"nodeAffinity": {REQUIRED: ON_GPUS}}, {"podAntiAffinity": {"a": 1}}, {"nodeAffinity": {"preferred": [1]}}],
)
def test_a_plugin_that_is_confined_and_released_has_the_values_that_it_had(affinity):
    def rendered(values):
        spec = {"updateStrategy": values["updateStrategy"], "template": {"spec": {"affinity": values.get("affinity")}}}
        metadata = {"name": "nvdp", "namespace": "nvdp", "labels": {"helm.sh/chart": "nvidia-device-plugin-0.19.3"}}
        return {"metadata": metadata, "spec": spec}

    def committing(step, values):
        (edit,) = step(OwnedPlugin(saved, [DaemonSet(rendered(values))], "file"))
        assert complaints(edit.fields, rendered(values))
        values = overlaid(values, edit.files["file"])
        assert not complaints(edit.fields, rendered(values))
        return values

    own = {"updateStrategy": {"type": "RollingUpdate"}, **({"affinity": affinity} if affinity else {})}
    saved = SavedPlugin([rendered(own)], owner="Flux")
    assert committing(OwnedPlugin.release, committing(OwnedPlugin.confinement, own)) == own


def test_test_pods_run_beside_an_operator_that_has_neither_a_release_nor_a_status_yet():
    controller = {"metadata": {"name": "a", "namespace": "gpus", "labels": {"app": "gpu-operator"}}, "spec": {}}

    def items(path, **_query):
        return iter([controller] if path.endswith("/pods") else [TARGET.body])

    assert ProofSettings().probe(SimpleNamespace(items=items), print).namespace == "gpus"

"""From GPUs and a plugin's config to resources, and back."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.sharing import Sharing
from support import builders as b

SMALL = "nvidia.com/mig-1g.10gb"


def sharing(strategy="mixed", way="timeSlicing", name=b.GPU, replicas=4, **more):
    config = {"sharing": {way: {"resources": [{"name": name, "replicas": replicas}], **more}}}
    return Sharing(strategy, {"a": json.dumps(config), "whole": "version: v1"}, "a")


@pytest.mark.parametrize(
    ("settings", "devices", "offered"),
    [
        (sharing(), {b.GPU: 2, SMALL: 7}, {b.GPU: 8, SMALL: 7}),
        (sharing(way="mps", name="gpu", renameByDefault=True), {b.GPU: 2}, {f"{b.GPU}.shared": 8}),
        (sharing("single"), {SMALL: 7}, {b.GPU: 28}),
        (sharing("none"), {SMALL: 7}, None),
        (Sharing("none", {"a": "sharing: ["}, "a"), {b.GPU: 2}, None),
        (Sharing("none", {"a": "version: v1"}, "missing"), {b.GPU: 2}, None),
    ],
)
def test_what_a_node_offers(settings, devices, offered):
    assert settings.offered(devices, b.node()) == offered


def test_a_nodes_label_chooses_its_config():
    assert sharing().offered({b.GPU: 2}, b.node(labels={"nvidia.com/device-plugin.config": "whole"})) == {b.GPU: 2}


@given(st.integers(1, 8), st.integers(1, 9), st.booleans(), st.sampled_from(["single", "mixed"]), st.booleans())
def test_the_devices_are_read_back_from_the_resources(count, replicas, renames, strategy, sliced):
    settings, devices = (
        sharing(strategy, replicas=replicas, renameByDefault=renames),
        {SMALL if sliced else b.GPU: count},
    )
    node = b.node(labels={"nvidia.com/gpu.product": "H100-MIG-1g.10gb-SHARED" if sliced else "H100"})
    assert settings.devices(settings.offered(devices, node), node) == devices


def test_a_config_that_was_edited_under_the_plugin_does_not_change_the_devices():
    node = b.node(labels={"nvidia.com/gpu.count": "4", "nvidia.com/gpu.replicas": "4"})
    assert sharing(replicas=2).devices({b.GPU: 16}, node) == {b.GPU: 4}

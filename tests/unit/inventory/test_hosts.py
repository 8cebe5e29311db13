"""Which Nodes become hosts, in which groups, at which address."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.inventory import (
    group_names,
    pick_address,
    selecting_drivers,
    shows_gpu,
)


def driver(name, **spec):
    return {"metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize(
    ("labels", "capacity", "expected"),
    [
        ({}, {"nvidia.com/gpu": "0"}, True),
        ({}, {"nvidia.com/mig-1g.10gb": "7"}, True),
        ({"nvidia.com/gpu.product": "NVIDIA-L40S"}, {}, True),
        ({"feature.node.kubernetes.io/pci-10de.present": "true"}, {}, True),
        ({"nvidia.com/gpu.present": "false"}, {"nvidia.com/hostdev": "4", "amd.com/gpu": "1"}, False),
    ],
)
def test_signs_of_a_gpu(labels, capacity, expected):
    assert shows_gpu({"metadata": {"name": "a", "labels": labels}, "status": {"capacity": capacity}}) is expected


def test_a_fallback_driver_takes_only_the_nodes_that_are_left():
    drivers = [driver("rest", default=True), driver("l40s", nodeSelector={"type": "l40s"})]
    assert selecting_drivers(drivers, {"type": "l40s"}) == ["l40s"]
    assert selecting_drivers(drivers, {"type": "b300"}) == ["rest"]


def test_an_overlap_shows_as_two_groups():
    drivers = [driver("default"), driver("l40s", nodeSelector={"type": "l40s"})]
    assert selecting_drivers(drivers, {"type": "l40s"}) == ["default", "l40s"]


@given(st.text(min_size=1))
def test_group_names_are_valid_variable_names(text):
    names = list(group_names({"phase": None, "product": text, "driver_groups": [text]}))
    assert [name.isidentifier() and name.isascii() for name in names] == [True, True]


@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::1", "gpu-1.example.com"])
def test_the_first_wanted_address_is_taken(address):
    addresses = {"Hostname": ["other"], "ExternalIP": [address, "192.0.2.9"]}
    assert pick_address(addresses, ["InternalIP", "ExternalIP", "Hostname"]) == address


@pytest.mark.parametrize("text", ["", "-oBatchMode=no", "{{ 6 * 7 }}", "root@other", "a b", "a\n", "fe80::1%$HOME"])
def test_what_is_no_address_is_passed_over(text):
    assert pick_address({"InternalIP": [text]}, ["InternalIP"]) is None

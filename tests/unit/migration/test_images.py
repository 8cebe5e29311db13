"""Which driver image a node gets, which of them a plan tries first, and which failed pull is final."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.catalogue import apply_waivers
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.system_labels import check_system_labels
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.stalls import refused_image
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate.systems import first_pulls
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.operator_change.rollout import Progress
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.drivers import Operands
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.images import driver_image, tag_fits, with_kernel
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from support import builders as b
from support import rollout_cases as rollout
from support.refusal_cases import TAINT, systems

RELEASES = ("v25.10.1", "v26.3.3", "v26.7.0")
SPEC = {"repository": "r:5000/x", "image": "driver", "version": "580.126.20"}
NO_NFD = dict.fromkeys((label.OS_ID, label.OS_VERSION))


@pytest.mark.parametrize(
    ("system", "release", "tags"),
    [
        ("ubuntu", "24.04", ["ubuntu24.04"] * 3),
        ("rocky", "9.6", ["rocky9.6", "rocky9", "rocky9"]),
        ("rhel", "9.6", ["rhel9.6", "rhel9.6", "rhel9"]),
        ("rhel", "10.0", ["rhel10.0", "rhel10", "rhel10"]),
        ("ol", "9.6", ["ol9.6", "ol9.6", "ol9"]),
    ],
)
def test_a_rollout_first_pulls_the_tag_of_the_release_that_will_run(system, release, tags):
    cluster = rollout.served(b.operator_node(labels={label.OS_ID: system, label.OS_VERSION: release}))
    for chart, tag in zip(RELEASES, tags, strict=True):
        change = rollout.change(cluster, {"driver": {"version": rollout.NEW}}, chart=chart)
        (pull,) = Progress(cluster, Operands(), rollout.steps(cluster, change)).first_pulls(change)
        assert pull.image == f"nvcr.io/nvidia/driver:{rollout.NEW}-{tag}"


@given(
    st.sampled_from(["ubuntu", "rocky", "rhel", "ol", "sl-micro"]),
    st.tuples(st.integers(1, 30), st.integers(0, 10)),
    st.sampled_from([*RELEASES, ""]),
    st.from_regex(r"[0-9][0-9a-z.+~-]{0,20}", fullmatch=True),
    st.booleans(),
)
def test_a_nodes_image_fits_it_and_no_other_version_or_system(system, release, operator, kernel, precompiled):
    labels = with_kernel({label.OS_ID: system, label.OS_VERSION: "{}.{}".format(*release)}, kernel)
    spec = {**SPEC, "usePrecompiled": precompiled}
    image = driver_image(spec, labels, operator)
    assert tag_fits(image, spec, labels) and not {"+", "~"} & set(image)
    assert not tag_fits(image, {**spec, "version": "580.126.2"}, labels)
    assert not tag_fits(image, spec, {**labels, label.OS_VERSION: f"{release[0]}0"})


@pytest.mark.parametrize(
    ("version", "image"), [("sha256:ab", "driver@sha256:ab"), ("1@sha256:ab", "driver:1@sha256:ab")]
)
def test_a_digest_gets_no_system(version, image):
    assert driver_image({**SPEC, "version": version}, b.node().labels, "") == f"r:5000/x/{image}"


def test_a_migration_tries_one_node_for_each_image_before_nfd_has_run():
    hosts = [b.host("gpu-1"), b.host("gpu-2"), b.host("gpu-3", kernel__next="6.8.0-99-generic")]
    cluster = b.cluster(*(b.node(host.name, NO_NFD) for host in hosts))

    def tags(**driver):
        pulls = first_pulls(b.migration_plan(*hosts), rollout.release(cluster, {"driver": driver}), cluster)
        return {pull.node: pull.image.partition(":")[2] for pull in pulls}

    assert tags(version="580.999.99") == {"gpu-1": "580.999.99-ubuntu24.04"}
    assert tags(version="580", usePrecompiled=True) == {
        "gpu-1": f"580-{b.KERNEL}-ubuntu24.04",
        "gpu-3": "580-6.8.0-99-generic-ubuntu24.04",
    }
    assert tags(enabled=False) == {}


@pytest.mark.parametrize("found", [systems(taints=(TAINT,)), systems(b.values(nfd__enabled=False))])
def test_a_gpu_node_that_nfd_cannot_reach_is_refused(found):
    assert [(finding.id, finding.node) for finding in found] == [("system-labels-missing", "gpu-0")]


def test_the_labels_in_the_remedy_end_the_refusal():
    dead = b.node("gpu-0", NO_NFD, ready=False, kernel="6.8.0+1")
    (finding,) = check_system_labels([dead, b.node()], b.values())
    given = dict(word.split("=") for word in finding.fix.split("`")[1].split() if "=" in word)
    assert given == {label.OS_ID: "ubuntu", label.OS_VERSION: "24.04", label.KERNEL: "6.8.0_1"}
    assert not list(check_system_labels([replace(dead, labels={**dead.labels, **given})], b.values()))


def test_the_plan_accepts_the_waivers_that_the_probes_name():
    assert apply_waivers([], ["cuda-proof-failed", "proof-fails-already", "kernel-headers-unavailable"]) == []


@pytest.mark.parametrize(
    ("message", "final"),
    [
        ('rpc error: code = NotFound desc = failed to resolve reference "IMAGE": IMAGE: not found', True),
        ("reading manifest 1 in IMAGE: manifest unknown", True),
        ("failed to authorize: failed to fetch anonymous token: unexpected status: 401 Unauthorized", True),
        ("pull access denied, repository does not exist or may require authorization", True),
        ('Back-off pulling image "IMAGE"', False),
        ("failed to do request: dial tcp: lookup registry: no such host", False),
        ("unexpected status from HEAD request: 429 Too Many Requests", False),
        ("failed to copy: httpReadSeeker: failed open: unexpected status code: 403 Forbidden", False),
        ("failed to extract layer sha256:1: content digest sha256:2: not found", False),
    ],
)
def test_only_a_registrys_no_is_final(message, final):
    image = "registry/denied/driver:1"
    container = b.container(image=image, waiting="ErrImagePull", message=message.replace("IMAGE", image))
    assert refused_image(b.pod("pull", containers=[container])) == (image if final else None)


def test_the_limits_outlast_two_tries_at_the_drivers_build_and_a_large_servers_boot():
    def default(role, name):
        return yaml.safe_load((Path(__file__).parents[3] / "roles" / role / "defaults/main.yml").read_text())[name]

    assert default("gpu_operator", "gpu_operator_timeout") > 2 * (60 + 120 * 10)  # the driver's startup probe
    assert default("host_driver_purge", "host_driver_purge_reboot_timeout") >= 45 * 60

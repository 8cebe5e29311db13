from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.next_boot import check_older_kernel
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.patch import decisions
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.patch.work import PatchNode
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b

NEW = "6.8.0-45-generic"
PATCH = {
    "kernel_before": b.KERNEL,
    "kernel": NEW,
    "changes": [{"key": f"linux-image-{NEW}", "before": None, "after": "1"}],
    "reboot": ["a newer kernel"],
    "boot_notes": ["It is booted once."],
    "kept": {"kubelet": "it is on hold"},
}


def problem(name):
    return {"id": name, "summary": "It can't.", "evidence": [], "fix": "Mend it."}


def decide(cluster=None, host=b.host, **rehearsal):
    cluster = cluster or b.cluster()
    step = decisions.decide(host(rehearsal=rehearsal), cluster.nodes[b.NODE], cluster, rebooted=False)
    return step, {found.id for found in decisions.check(step, cluster)}


def stopped(action="patch", touched=True):
    work = {"action": action, "goal": {"resources": {b.GPU: 16}, "gpus": 0}, "mig_layout": [], "by_operator": True}
    return b.cluster(b.node(offers={}, cordoned=True), turns={b.NODE: Turn("patch", False, 0, touched, work)})


def test_the_plan_names_what_moves_what_stays_and_how_it_boots():
    step, found = decide(patch=PATCH)
    assert (step.action, step.reason, step.resources) == ("patch", "reboot: a newer kernel", {b.GPU: b.GPUS})
    assert found == {"packages-move", "packages-kept-back", "boot-kernel-chosen"}
    assert (decide()[0].action, decide()[1]) == ("skip", set())


def test_a_hosts_trouble_holds_no_other_node_up_but_stale_lists_are_refused():
    step, found = decide(patch={**PATCH, "kept": {}}, problems=[problem("disk-space")])
    assert (step.action, [unmet.id for unmet in step.unmet], found) == ("skip", ["disk-space"], set())
    step, found = decide(problems=[problem("package-lists-stale")])
    assert (step.unmet, found) == ((), {"package-lists-stale"})


def test_a_kernel_that_has_to_stay_away_fails_the_run_although_the_rest_comes():
    step, _found = decide(patch={**PATCH, "withheld": problem("module-unbuildable")})
    assert (step.action, [unmet.id for unmet in step.unmet]) == ("patch", ["module-unbuildable"])


def test_a_node_whose_gpus_are_down_gives_no_measure():
    step, _found = decide(b.cluster(b.node(allocatable={})), patch=PATCH)
    assert (step.action, [unmet.id for unmet in step.unmet]) == ("skip", ["unhealthy-baseline"])


def test_only_the_operators_node_is_bound_to_the_kernel_that_its_image_was_tried_for():
    steps = decide(patch=PATCH)[0], decide(b.operator_cluster(), b.operator_host, patch=PATCH)[0]
    assert [PatchNode(step).tasks.variables["request"]["kernel"] for step in steps] == ["", NEW]


@pytest.mark.parametrize(
    ("cluster", "unfinished", "action", "fails"),
    [
        (stopped(), "install", "patch", False),
        (stopped(), "confirm", "patch", False),
        (stopped(), "revert", "go-back", True),
        (stopped("go-back"), "", "go-back", True),
        (stopped(touched=False), "", "release", False),
        (b.cluster(), "confirm", "confirm", False),
        (b.cluster(), "install", "reboot", False),
    ],
)
def test_an_earlier_run_is_continued_in_its_direction(cluster, unfinished, action, fails):
    step, _found = decide(cluster, unfinished=unfinished)
    assert (step.action, bool(step.unmet)) == (action, fails)


@given(
    st.sampled_from(["patch", "reboot", "go-back"]),
    st.sampled_from(["", "install", "revert", "confirm"]),
    st.lists(st.sampled_from(["disk-space", "dpkg-broken", "package-lists-stale"]).map(problem)),
    st.sampled_from([{}, PATCH]),
)
def test_a_half_done_node_is_never_refused_and_keeps_its_goal(action, unfinished, problems, patch):
    step, found = decide(stopped(action), unfinished=unfinished, problems=problems, patch=patch)
    assert (step.drains, step.resources, step.by_operator) == (True, {b.GPU: 16}, True)
    assert step.action != "skip" and "package-lists-stale" not in found and not PatchNode(step).tasks.serving


@pytest.mark.parametrize(("image", "found"), [("mirror:5000/kured@sha256:0", True), ("kured/exporter:1", False)])
def test_kured_is_known_by_its_image(image, found):
    pod = replace(b.pod("reboots"), containers=(b.container(image=image),))
    assert ("kured-on-node" in decide(b.cluster(pods=[pod]), patch=PATCH)[1]) == found


def test_the_plan_of_a_rollback_names_the_older_kernel_that_it_will_boot():
    (finding,) = check_older_kernel(b.host(kernel__next=NEW, rehearsal={"kernel": b.KERNEL}))
    assert f"doesn't fit {NEW}, so {b.KERNEL} becomes" in finding.summary and not list(check_older_kernel(b.host()))

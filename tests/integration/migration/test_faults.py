"""The fault matrix. gpu-1 takes the faults, and gpu-2 must keep serving. Each test leaves the lab as it found it."""

import time

import pytest

import lab
from support.faults import DRIVER_IMAGE, FAULTS, IMPATIENT, MOMENTS, take_api_server_away, wait_for_workload
from support.observer import Observer
from support.playbooks import Playbook, play
from support.state import assert_migrated, host_state, is_cordoned, phase_of, plugins_on, refusals, whole_state

pytestmark = [pytest.mark.lab, pytest.mark.faults]
CANARY = ("--limit", "gpu-1")
WINDOW = 75
_labs = {}


def sampled(names, in_every_run=()):
    return [pytest.param(name, marks=() if name in in_every_run else pytest.mark.slow) for name in names]


@pytest.fixture
def cluster(start_lab):
    """Every test is watched, and ends with a rollback that must bring back the very state of the start."""
    running, start = _labs.pop("clean", None) or (fresh := start_lab("standalone", nodes=2), whole_state(fresh))
    wait_for_workload(running)
    running.start = start
    with Observer(running) as running.seen:
        yield running
    if whole_state(running) == start:
        _labs["clean"] = running, start


def assert_rolls_back(cluster, limit=1, **variables):
    play("rollback", gpu_confirm=True, gpu_max_unavailable=limit, **variables)
    assert whole_state(cluster) == cluster.start
    cluster.seen.assert_safe(limit)


def kill_at(cluster, moment, *arguments):
    run = Playbook("migrate", *arguments, gpu_confirm=True)
    MOMENTS[moment](cluster, cluster.node("gpu-1"), run)
    run.kill()


def fail_at(cluster, fault, **variables):
    """Runs into a lasting fault, sees that the run has stopped safely, and lifts the fault."""
    node, (induce, cause) = cluster.node("gpu-1"), FAULTS[fault]
    run = Playbook("migrate", **IMPATIENT, **variables)
    with induce(cluster, node, run):
        result = run.result(succeeds=False)
        (failure,) = (finding for finding in result.reports["migrate"]["findings"] if finding["id"] == "node-failed")
        assert cause in "\n".join([failure["summary"], *failure["evidence"]])
        assert "run the same command again" in failure["fix"]
        stays_out = variables.get("gpu_on_failure") != "rollback"
        assert ("`rollback` with the same options, and with --limit gpu-1" in failure["fix"]) == stays_out
        assert result.statuses("migrate")["gpu-2"] == "waiting"
        assert is_cordoned(node) == stays_out
    assert cluster.seen.ever_out == {"gpu-1"}
    return result


@pytest.mark.parametrize("moment", sampled(MOMENTS, in_every_run=["dpkg"]))
def test_rollback_after_a_kill(cluster, moment):
    kill_at(cluster, moment)
    assert_rolls_back(cluster)


@pytest.mark.slow
def test_migrate_goes_on_after_a_kill_at_every_moment(cluster):
    """Each run starts from where the one before was killed, so each moment is both left and resumed from."""
    for moment in MOMENTS:
        kill_at(cluster, moment)
    run = Playbook("migrate", gpu_confirm=True)
    run.wait_until(lambda: "Finish, run the user" in run.output, "the finish")
    run.kill()

    play("migrate", gpu_confirm=True)

    for node in cluster.nodes:
        assert_migrated(cluster, node)
    assert list(whole_state(cluster)["releases"]) == ["gpu-operator"]
    cluster.seen.assert_safe(limit=1)
    assert_rolls_back(cluster, limit=2)


@pytest.mark.slow
def test_a_killed_rollback_can_be_turned_around_or_finished(cluster):
    node = cluster.node("gpu-1")

    def kill_rollback(moment):
        run = Playbook("rollback", gpu_confirm=True)
        MOMENTS[moment](cluster, node, run)
        run.kill()
        assert phase_of(node) == "rolling-back"

    play("migrate", *CANARY, gpu_confirm=True)
    kill_rollback("reboot")
    play("migrate", *CANARY, gpu_confirm=True)
    assert_migrated(cluster, node)
    kill_rollback("dpkg")
    assert_rolls_back(cluster)


@pytest.mark.parametrize("fault", sampled(FAULTS))
def test_rollback_after_a_lasting_fault(cluster, fault):
    fail_at(cluster, fault)
    assert_rolls_back(cluster)


@pytest.mark.slow
def test_migrate_goes_on_after_each_lasting_fault(cluster):
    """Reaching the next fault shows that the run got past the one before."""
    for fault in FAULTS:
        fail_at(cluster, fault)

    play("migrate", *CANARY, gpu_confirm=True)

    assert_migrated(cluster, cluster.node("gpu-1"))
    assert_rolls_back(cluster)


@pytest.mark.slow
def test_a_failed_node_goes_back_by_itself_when_asked(cluster):
    result = fail_at(cluster, "crash-loop", gpu_on_failure="rollback")

    assert result.statuses("migrate")["gpu-1"] == "rolled-back"
    assert host_state(cluster.node("gpu-1")) == cluster.start["gpu-1"]
    assert_rolls_back(cluster)


@pytest.mark.slow
def test_an_image_that_cannot_be_pulled_leaves_the_node_whole(cluster):
    cluster.remove_image(DRIVER_IMAGE)
    result = play("migrate", gpu_confirm=True, succeeds=False)
    cluster.restore_image(DRIVER_IMAGE)

    assert f"can't pull the image {DRIVER_IMAGE}" in result.output
    assert host_state(cluster.node("gpu-1")) == cluster.start["gpu-1"]
    assert not cluster.seen.ever_out
    assert_rolls_back(cluster)


@pytest.mark.slow
def test_passing_trouble_and_a_second_run_cause_no_failure(cluster):
    """The API server is away for 30 s, the driver pod crashes twice, and a second run starts beside the first."""
    node = cluster.node("gpu-1")
    node.crash_driver(2)
    first = Playbook("migrate", *CANARY, gpu_confirm=True)
    first.wait_until(lambda: phase_of(node) == "drained", "the drain")
    second = Playbook("migrate", gpu_confirm=True)
    second.wait_until(lambda: "Waiting for the run" in second.output, "the lease")
    take_api_server_away(cluster)

    assert first.result().statuses("migrate") == {"gpu-1": "migrated"}
    assert second.result().statuses("migrate") == {"gpu-1": "skipped", "gpu-2": "migrated"}
    cluster.seen.assert_safe(limit=1)

    back = Playbook("rollback", gpu_confirm=True, gpu_max_unavailable=2)
    back.wait_until(lambda: phase_of(node) == "rolling-back", "the rollback")
    take_api_server_away(cluster)
    back.result()
    assert whole_state(cluster) == cluster.start
    cluster.seen.assert_safe(limit=2)


@pytest.mark.slow
def test_a_second_reboot_finds_a_runtime_that_does_not_come_back(cluster):
    """As on RKE2, where a template that the toolkit had written stopped the next boot."""
    first, second = cluster.nodes
    run = Playbook("migrate", **IMPATIENT)
    run.wait_until(lambda: phase_of(first) == "handed-over", "the hand-over")
    breakage = first.root / "etc/systemd/system/containerd.service.d/zz-broken.conf"
    breakage.write_text("[Service]\nExecStartPre=/bin/false\n")

    assert "hasn't reported since the reboot" in run.result(succeeds=False).output
    assert (is_cordoned(first), cluster.seen.ever_out) == (True, {"gpu-1"})

    breakage.unlink()
    first.reboot()
    cured = first.boot_id()
    run = Playbook("migrate", gpu_confirm=True, gpu_second_reboot=True)
    run.wait_until(lambda: phase_of(second) == "handed-over", "the second hand-over")
    cleaned = second.boot_id()
    run.result()

    assert first.boot_id() == cured
    assert second.boot_id() != cleaned
    for node in cluster.nodes:
        assert_migrated(cluster, node)
    cluster.seen.assert_safe(limit=1)
    assert_rolls_back(cluster, limit=2)


@pytest.mark.slow
def test_windows_cordons_and_a_node_that_joins(cluster):
    first, second = cluster.nodes
    cluster.kubectl("cordon", first.name)
    first.stay_off_after_next_reboot()  # so that it is still in flight when the window closes
    run = Playbook("migrate", gpu_confirm=True, gpu_stop_after=f"{WINDOW}s")
    run.wait_until(lambda: phase_of(first), "the beginning")
    closed = time.monotonic() + WINDOW
    run.wait_until(lambda: phase_of(first) == "drained", "the drain")
    joined = cluster.add_node()
    run.wait_until(lambda: time.monotonic() > closed, "the window's end")
    first.power_on()

    assert run.result().statuses("migrate") == {"gpu-1": "migrated", "gpu-2": "waiting"}
    assert is_cordoned(first)
    assert (plugins_on(cluster, second), plugins_on(cluster, joined)) == (["nvidia-device-plugin"], ["gpu-operator"])

    result = play("migrate", gpu_confirm=True, gpu_skip_nodes="gpu-2")

    assert result.statuses("migrate") == {"gpu-1": "skipped", "gpu-2": "skipped", "gpu-3": "migrated"}
    assert_migrated(cluster, joined)
    assert plugins_on(cluster, second) == ["nvidia-device-plugin"]
    assert not cluster.seen.doubled


@pytest.mark.slow
def test_a_snapshot_is_discarded_only_once_its_node_serves(cluster):
    node = cluster.node("gpu-1")
    kill_at(cluster, "drained", *CANARY)
    lab.wait_for(lambda: not (node.allocatable() or plugins_on(cluster, node)), "the plugin to leave")
    assert refusals(cluster, "discard_snapshots") == {"snapshot-needed"}
    assert "node-in-flight" in refusals(cluster, "migrate", "--limit", "gpu-2")
    play("migrate", *CANARY, gpu_confirm=True)
    cluster.node("gpu-2").run("systemctl stop ssh")
    assert refusals(cluster, "discard_snapshots", gpu_connect_timeout=1) == {"snapshot-unseen"}
    paused = [
        line for line in host_state(node) if "/etc/apt/apt.conf.d/" in line and line not in cluster.start[node.name]
    ]

    play("discard_snapshots", *CANARY, gpu_confirm=True)

    assert len(paused) == 1
    assert paused[0] not in host_state(node)
    assert refusals(cluster, "rollback", *CANARY) == {"snapshot-missing"}

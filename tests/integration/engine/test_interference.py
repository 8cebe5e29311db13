"""At each step of a turn, the controller freezes, or someone uncordons or deletes the Node. Then work goes on.

Of the two nodes in a run, one goes on with the same command and the other with its opposite.
"""

import pytest

from support.observer import Observer
from support.operations import OLD, OPERATIONS

pytestmark = [pytest.mark.faults, pytest.mark.slow]
SETTINGS = {"gpu_confirm": True, "gpu_driver_version": OLD, "gpu_max_unavailable": 2}
OPPOSITE = {"migrate": "rollback", "rollback": "migrate"}
# A task's name is printed when the first host has finished it.
STEPS = {
    "migrate": (
        "Save the host driver",
        "Cordon and drain the node",
        "Reset the container runtime",
        "Stop the daemons",
        "Reboot]",
        "Prove that the host is clean",
        "Lift the fence",
    ),
    "rollback": ("Cordon and drain the node", "Restore packages", "Reboot]"),
}
PATCH_STEPS = ("Download the updates", "Cordon and drain the node", "Install the updates]", "Reboot]", "Prove the GPUs")


def is_through(cluster, playbook, name):
    return OPERATIONS[playbook].is_done(cluster, name) and name not in cluster.cordoned()


@pytest.fixture
def cluster(tmp_path, playbook):
    with OPERATIONS[playbook].cluster(tmp_path, nodes=2) as cluster:
        yield cluster


@pytest.mark.parametrize("interference", ["freeze", "uncordon", "delete"])
@pytest.mark.parametrize(("playbook", "step"), [(name, step) for name, steps in STEPS.items() for step in steps])
def test_every_step(cluster, playbook, step, interference):
    with Observer(cluster) as seen:
        run = cluster.start_playbook(playbook, **SETTINGS)
        try:
            run.wait_until(lambda: f": {step}" in run.output, step)
            run.freeze()
            if interference == "freeze":
                cluster.expire_lease()
                run.let_host_steps_end()
            else:
                for name in cluster.names:
                    cluster.register_anew(name) if interference == "delete" else cluster.cordon(name, False)
                run.thaw()
                run.result(succeeds=None)
                changed = {name for name in cluster.names if cluster.host(name).steps}
                assert changed <= {*cluster.cordoned(), *cluster.serving()}, "open without GPUs"

            expected = {"gpu_expected_resources": {"nvidia.com/gpu": 4}} if interference == "delete" else {}
            cluster.play(playbook, gpu_skip_nodes=["gpu-2"], **SETTINGS, **expected)
            cluster.play(OPPOSITE[playbook], gpu_skip_nodes=["gpu-1"], **SETTINGS, **expected)

            if interference == "freeze":
                hosts = [cluster.host(name).contents() for name in cluster.names]
                run.thaw()
                run.result(succeeds=False)
                assert [cluster.host(name).contents() for name in cluster.names] == hosts
        finally:
            run.kill()
    assert is_through(cluster, playbook, "gpu-1") and is_through(cluster, OPPOSITE[playbook], "gpu-2")
    assert not seen.doubled
    if interference == "freeze":
        seen.assert_safe(limit=2)


@pytest.mark.parametrize("interference", ["kill", "freeze", "uncordon", "delete"])
@pytest.mark.parametrize("step", PATCH_STEPS)
@pytest.mark.parametrize("playbook", ["patch"])
def test_every_step_of_a_patch(cluster, playbook, step, interference):
    """It has no opposite, so both nodes go on with the same command."""
    with Observer(cluster) as seen:
        run = cluster.start_playbook(playbook, **SETTINGS)
        try:
            run.wait_until(lambda: f": {step}" in run.output, step)
            run.freeze()
            if interference in ("kill", "freeze"):
                run.let_host_steps_end()
                if interference == "kill":
                    run.kill()
                cluster.expire_lease()
            else:
                for name in cluster.names:
                    cluster.register_anew(name) if interference == "delete" else cluster.cordon(name, False)
                run.thaw()
                run.result(succeeds=None)

            cluster.play(playbook, **SETTINGS)

            if interference == "freeze":
                hosts = [cluster.host(name).contents() for name in cluster.names]
                run.thaw()
                run.result(succeeds=False)
                assert [cluster.host(name).contents() for name in cluster.names] == hosts
        finally:
            run.kill()
    assert all(is_through(cluster, playbook, name) for name in cluster.names)
    assert [[step for step, _ in cluster.host(name).steps].count("reboot") for name in cluster.names] == [1, 1]
    if interference in ("kill", "freeze"):
        seen.assert_safe(limit=2)

"""An owner that the plan couldn't see, such as an Argo CD on another cluster, shows itself when it first reverts."""

import pytest

from support.contract import give_to_flux
from support.observer import Observer
from support.operations import OPERATIONS

# By the first turn, the renamed group has left nothing that was there before.
EDITING = [name for name, operation in OPERATIONS.items() if operation.edits_objects and name != "renamed group"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EDITING)
def test_no_further_node_is_taken_once_an_owner_has_marked_what_the_run_writes(tmp_path, name):
    operation = OPERATIONS[name]
    with operation.cluster(tmp_path, nodes=2) as cluster, Observer(cluster, operation.coming) as seen:
        run = cluster.start_playbook(operation.playbook, gpu_confirm=True, **operation.variables)
        run.wait_until(lambda: "Should this run break off" in run.output, "the first turn")
        run.freeze()
        give_to_flux(cluster, "gpu")
        run.thaw()
        output = run.result(succeeds=False).output

    assert "Flux (HelmRelease gpu) has reverted" in output and "had no mark of an owner" in output
    assert seen.ever_cordoned == {"gpu-1"}

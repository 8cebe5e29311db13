import pytest
from ansible import constants

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine import admission
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.admission import Answer, admit
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.outcome import Outcome, Status
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.queue import Entry, Queue
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.run import Run


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    monkeypatch.setattr(admission, "_FIRST_LOOK_SECONDS", 0.2)
    run = Run()
    run.save(Queue, Queue.of([Entry("node-1", "a"), Entry("node-2", "b")], 1, None))
    return run


def test_the_next_in_line_asks_again_and_so_learns_of_a_dropped_host(run):
    assert admit(run, "a", ["a", "b"], in_order=True) is Answer.START
    assert admit(run, "b", ["a", "b"], in_order=True) is Answer.ASK_AGAIN
    assert admit(run, "b", ["b"], in_order=True) is Answer.STAY
    assert run.load(Outcome, "node-1").status is Status.INTERRUPTED
    assert run.load(Outcome, "node-2") == Outcome(Status.WAITING, "the run stopped at node-1")


def test_a_later_outcome_keeps_the_error(run):
    run.note("node-1", Outcome(Status.FAILED, error="it broke\nlike this"))
    run.note("node-1", Outcome(Status.ROLLED_BACK, driver="1"))
    assert run.load(Outcome, "node-1") == Outcome(Status.ROLLED_BACK, "it broke", "it broke\nlike this", driver="1")

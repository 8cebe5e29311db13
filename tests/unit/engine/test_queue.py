import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.domains import Domains
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.hours import Hours
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.queue import Entry, Queue, State

KINDS = {
    "serving": {},
    "idle": {"takes_turn": False},
    "taken by the operator": {"out": True},
    "resumed": {"out": True, "has_turn": True},
}
FLEETS = st.lists(st.sampled_from(sorted(KINDS)), min_size=1, max_size=15)


def queue_of(*kinds, limit=1, deadline=None, host=None):
    entries = [Entry(f"node-{i}", host or f"host-{i}", **KINDS[kind]) for i, kind in enumerate(kinds)]
    return Queue.of(entries, limit, Hours(deadline))


def having(queue, state):
    return [entry for entry in queue.entries if entry.state is state]


def start_all(queue):
    while due := [entry for entry in having(queue, State.WAITING) if queue.may_start(entry)]:
        due[0].state = State.AT_WORK


@given(FLEETS, st.integers(1, 4), st.randoms())
def test_the_window_is_always_full_and_never_over_the_limit(kinds, limit, random):
    queue = queue_of(*kinds, limit=limit)
    while start_all(queue) or (at_work := having(queue, State.AT_WORK)):
        turns = [entry for entry in at_work if entry.takes_turn]
        waiting = [entry for entry in having(queue, State.WAITING) if entry.takes_turn]
        if any(not entry.out for entry in turns):
            assert not any(entry.out for entry in (*turns, *waiting))
            assert len(turns) == min(limit, len(turns) + len(waiting))
        assert all(entry.has_turn for entry in turns) or len(turns) <= limit
        random.choice(at_work).state = State.OVER
    assert having(queue, State.OVER) == queue.entries


@given(FLEETS, st.integers(1, 4))
def test_batches_keep_the_limit_too(kinds, limit):
    queue = queue_of(*kinds, limit=limit)
    batches = queue.batches()
    for batch in filter(None, range(-len(kinds), len(kinds) + 1)):
        turns = [entry for entry in queue.entries if batches[entry.host] == [batch] and entry.takes_turn]
        assert len(turns) <= limit
    assert all(entry.has_turn for entry in queue.entries if entry.takes_turn and batches[entry.host] == [0])
    assert all((batches[entry.host][0] <= 0) == entry.out for entry in queue.entries if entry.takes_turn)


@given(FLEETS, st.integers(1, 4))
def test_a_host_that_stands_for_all_has_a_batch_for_each(kinds, limit):
    (batches,) = queue_of(*kinds, limit=limit, host="localhost").batches().values()
    assert len(set(batches)) == len(kinds)


def test_a_host_that_ansible_has_dropped_stops_the_run():
    queue = queue_of("serving", "serving", "serving")
    start_all(queue)
    queue.drop_lost(["host-0", "host-2"])
    assert queue.refusal(queue.entry_for("node-2"), 0) == ""
    queue.drop_lost(["host-2"])
    assert queue.refusal(queue.entry_for("node-2"), 0) == "the run stopped at node-0"


@pytest.mark.parametrize(("kind", "late", "stopped"), [("serving", 1, 1), ("idle", 0, 1), ("resumed", 0, 0)])
def test_what_the_deadline_and_a_failure_hold_back(kind, late, stopped):
    queue = queue_of(kind, deadline=10)
    (entry,) = queue.entries
    assert (bool(queue.refusal(entry, 9)), bool(queue.refusal(entry, 10))) == (False, late)
    queue.stop_at("other")
    assert bool(queue.refusal(entry, 9)) == stopped


@given(FLEETS, st.integers(1, 4), st.randoms())
def test_the_node_after_which_the_checks_run_goes_alone(kinds, limit, random):
    queue = queue_of(*kinds, limit=limit)
    queue.single_out(())
    fresh, batches = [entry for entry in queue.entries if entry.takes_turn and not entry.out], queue.batches()
    assert [entry for entry in fresh if batches[entry.host] == [1]] == fresh[:1]
    while start_all(queue) or (at_work := having(queue, State.AT_WORK)):
        turns = [entry for entry in at_work if entry.takes_turn]
        assert len(turns) == 1 or not (fresh and fresh[0] in turns)
        random.choice(at_work).state = State.OVER
    assert having(queue, State.OVER) == queue.entries


def in_racks(racks, limit, each):
    queue = queue_of(*["serving"] * len(racks), limit=limit)
    queue.domains = Domains("rack", {f"node-{i}": rack for i, rack in enumerate(racks)}, dict.fromkeys(racks, each))
    return queue


RACKS = st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1, max_size=15)


@given(RACKS, st.integers(1, 5), st.integers(1, 2), st.integers(1, 8), st.randoms())
def test_no_domain_is_over_its_limit_and_no_slot_idles_whatever_the_forks(racks, limit, each, forks, random):
    queue = in_racks(racks, limit, each)
    while forked := [entry for entry in queue.entries if entry.state is not State.OVER][:forks]:
        while due := [entry for entry in forked if entry.state is State.WAITING and queue.may_start(entry)]:
            due[0].state = State.AT_WORK
        taken = [queue.domains.of[entry.node] for entry in queue.at_work]
        left = {queue.domains.of[entry.node] for entry in forked if entry.state is State.WAITING}
        assert 0 < len(taken) <= limit and max(map(taken.count, taken)) <= each
        assert len(taken) == limit or all(taken.count(rack) == each for rack in left)
        random.choice(queue.at_work).state = State.OVER


@given(RACKS, st.integers(1, 5), st.integers(1, 2))
def test_batches_keep_the_domains_limits_too(racks, limit, each):
    batches = in_racks(racks, limit, each).batches()
    together = [(batches[f"host-{i}"][0], rack) for i, rack in enumerate(racks)]
    assert max(map(together.count, together)) <= each


def test_the_estimate_goes_by_the_turns_so_far_and_by_the_fullest_domain():
    queue = in_racks(["a", "b", "a", "a", "a"], limit=2, each=1)
    first, second = queue.entries[:2]
    first.state = State.AT_WORK
    assert queue.progress(first, 0) == (1, 5, None)
    first.state, first.seconds, second.state = State.OVER, 100, State.AT_WORK
    assert queue.progress(second, 40) == (2, 5, 300)
    queue.domains = Domains()
    assert queue.progress(second, 40) == (2, 5, 180)


def test_nodes_that_are_admitted_together_each_have_a_number_of_their_own():
    queue = queue_of("serving", "serving", "serving", limit=3)
    for entry, started in zip(queue.entries, (10.0, 10.2, 10.1), strict=True):
        entry.state, entry.started = State.AT_WORK, started
    assert [queue.progress(entry, 11)[0] for entry in queue.entries] == [1, 3, 2]


def test_a_node_behind_a_full_domain_still_looks_for_dropped_hosts_and_one_that_is_down_has_an_early_batch():
    queue = in_racks(["a", "a"], limit=2, each=1)
    queue.domains.down = {"node-0"}
    assert queue.batches() == {"host-0": [-1], "host-1": [1]}
    start_all(queue)
    assert (queue.first_waiting, queue.is_next(queue.entries[1])) == (queue.entries[1], False)

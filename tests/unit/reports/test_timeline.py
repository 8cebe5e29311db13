"""The cluster's GPU count over a run."""

from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports.timeline import Axis, gpu_levels, spans


def row(before, after, timeline):
    resources = [
        None if count is None else {"nvidia.com/gpu": count, "nvidia.com/rdma": 63} for count in (before, after)
    ]
    return {"resources_before": resources[0], "resources_after": resources[1], "timeline": timeline}


def counts(rows, total):
    return [count for _time, count in gpu_levels(rows, total)]


def test_a_node_counts_again_with_what_it_brought_back():
    assert counts([row(4, 3, {"cordoned": 1, "drained": 2, "in-service": 3})], 12) == [12, 8, 11]


def test_a_repaired_node_adds_its_gpus():
    assert counts([row(None, 4, {"cordoned": 1, "in-service": 3}), row(8, None, {})], None) == [8, 12]


def test_a_node_that_never_returned_stays_out():
    assert counts([row(4, 4, {"cordoned": 1, "handed-over": 2, "rolling-back": 3})], 8) == [8, 4]


def test_events_of_one_second_keep_their_order():
    events = [span.event for span in spans({"in-service": 7, "cleaned": 7, "drained": 7, "cordoned": 7})]
    assert events == ["cordoned", "drained", "cleaned", "in-service"]


@given(st.lists(st.tuples(st.integers(1, 8), st.integers(0, 30), st.integers(0, 30)), max_size=8))
def test_the_count_is_that_of_the_nodes_in_service(turns):
    rows = [row(gpus, gpus, {"cordoned": start, "in-service": start + length}) for gpus, start, length in turns]
    levels = gpu_levels(rows, 100)
    for now in range(61):
        out = sum(gpus for gpus, start, length in turns if start <= now < start + length)
        assert [count for time, count in levels if time <= now][-1] == 100 - out


@given(st.lists(st.floats(0, 2e9), min_size=1, max_size=4))
def test_an_axis_holds_its_times_and_a_few_ticks(times):
    axis = Axis.around(times)
    assert all(0 < axis.percent(time) < 100 for time in times)
    assert 1 <= len(axis.ticks(min(times))) <= 9

import re
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.hours import Hours, parse_deadline, parse_windows
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("window", "now", "is_open", "until"),
    [
        ("22:00-06:00 UTC", "2027-01-01T23:00Z", True, "2027-01-02T06:00Z"),
        ("22:00-06:00 utc", "2027-01-02T06:00Z", False, "2027-01-02T22:00Z"),
        ("Fri 22:00-06:00 UTC", "2027-01-02T05:00Z", True, "2027-01-02T06:00Z"),  # Saturday
        ("Fri 22:00-06:00 UTC", "2027-01-01T05:00Z", False, "2027-01-01T22:00Z"),
        ("Sat, Sun 1:00 - 5:00 Europe/Berlin", "2027-01-04T00:30Z", False, "2027-01-09T00:00Z"),
        ("friday-monday 00:00-24:00 UTC", "2027-01-01T12:00Z", True, "2027-01-05T00:00Z"),
        (["Mon 01:00-02:00 UTC", "Sat 01:00-02:00 Asia/Tokyo"], "2027-01-01T12:00Z", False, "2027-01-01T16:00Z"),
        ("01:00-02:00 UTC\n02:00-03:00 UTC", "2027-01-01T01:00Z", True, "2027-01-01T03:00Z"),
        # The clocks go forward at 01:00 UTC on 28 March, and back on 31 October.
        ("01:00-05:00 Europe/Berlin", "2027-03-28T00:00Z", True, "2027-03-28T03:00Z"),
        ("01:00-05:00 Europe/Berlin", "2027-10-30T23:00Z", True, "2027-10-31T04:00Z"),
        ("Sun 02:00-03:00 Europe/Berlin", "2027-03-21T03:00Z", False, "2027-04-04T00:00Z"),
    ],
)
def test_when_a_window_opens_and_closes(window, now, is_open, until):
    hours = Hours(windows=parse_windows(window))
    assert (hours.is_open(at(now)), hours.next_change(at(now))) == (is_open, at(until))


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("22:00-06:00", "22:00-06:00 UTC"),
        ("10pm to 6am Berlin", "22:00-06:00 Europe/Berlin"),
        ("Sat,Snu 1-5 Europe/Berln", "Sat,Sun 01:00-05:00 Europe/Berlin"),
        ("Mon-Fri 22:00-06:00 New York", "Mon-Fri 22:00-06:00 America/New_York"),
        ("03:00-03:00 UTC", "00:00-24:00 UTC"),
    ],
)
def test_a_malformed_window_is_refused_with_the_nearest_form(typed, nearest):
    with pytest.raises(ClusterError, match=re.escape(repr(nearest))):
        parse_windows(typed)


@given(
    st.lists(st.sampled_from(["Sat", "so", ",", "-", " ", "22", "99", ":00", "pm", " UTC", "../x", "\u0663"])).map(
        "".join
    )
)
def test_any_text_is_a_window_or_has_a_nearest_one(text):
    try:
        parse_windows(text)
    except ClusterError as error:
        assert parse_windows(str(error).split("'")[-2])


@pytest.mark.parametrize(
    ("now", "deadline"), [("01T07:22", "01T06:30"), ("01T22:00", "02T06:30"), ("02T01:00", "02T06:30")]
)
def test_a_time_that_has_just_passed_has_passed(now, deadline):
    assert parse_deadline("06:30", datetime.fromisoformat(f"2027-01-{now}")) == at(f"2027-01-{deadline}")

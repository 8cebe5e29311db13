# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""When a drain may begin: the maintenance windows and the deadline, as people write them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from ..kube.errors import ClusterError

LATE = "gpu_stop_after has passed"
CLOSED = "gpu_window is closed"

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DURATION = re.compile(r"(?:(\d{1,6})h)?\s*(?:(\d{1,6})m)?\s*(?:(\d{1,9})s)?")
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)")
_SPAN = re.compile(
    r"(\d{1,2})(?:[:.h]?(\d\d))?\s*([ap]m)?\s*(?:[-\u2013]|to)\s*(\d{1,2})(?:[:.h]?(\d\d))?\s*([ap]m)?", re.I
)
_WINDOW = re.compile(r"(?:([A-Za-z][A-Za-z,\s-]*?)\s+)?(\d{1,2}):([0-5]\d)\s*[-\u2013]\s*(\d{1,2}):([0-5]\d)\s+(\S+)")
_DAY = 24 * 60
_HORIZON = 15 * _DAY  # a weekly window may lose one turn to a change of the clocks
_MOST_WINDOWS, _LONGEST = 50, 200


@dataclass(frozen=True)
class Window:
    days: frozenset[int]  # on which it opens; Monday is 0
    start: int  # minutes on the zone's clock
    end: int
    zone: tzinfo

    def is_open(self, moment: float) -> bool:
        local = datetime.fromtimestamp(moment, self.zone)
        minute, day = local.hour * 60 + local.minute, local.weekday()
        if self.start < self.end:
            return day in self.days and self.start <= minute < self.end
        return (day in self.days and minute >= self.start) or ((day - 1) % 7 in self.days and minute < self.end)


@dataclass(frozen=True)
class Hours:
    deadline: float | None = None
    windows: tuple[Window, ...] = ()

    def is_open(self, moment: float) -> bool:
        return not self.windows or any(window.is_open(moment) for window in self.windows)

    def refusal(self, moment: float) -> str:
        """Why no drain may begin then."""
        if self.deadline is not None and moment >= self.deadline:
            return LATE
        return "" if self.is_open(moment) else CLOSED

    def next_change(self, moment: float) -> float | None:
        """When the windows next open or close. None: they never do."""
        now, minutes = self.is_open(moment), (moment // 60 * 60 + 60 * step for step in range(1, _HORIZON))
        return next((later for later in minutes if self.is_open(later) != now), None)

    def as_date(self, moment: float) -> str:
        """On the first window's clock, or else the controller's."""
        local = datetime.fromtimestamp(moment).astimezone(self.windows[0].zone if self.windows else None)
        return local.strftime("%a %Y-%m-%d %H:%M %Z")


def parse_deadline(setting: str, now: datetime) -> float | None:
    """A duration, the nearest time at which the controller's clock shows HH:MM, or an ISO 8601 moment; as Unix time."""
    text = setting.strip()
    if not text:
        return None
    if duration := _DURATION.fullmatch(text):
        hours, minutes, seconds = (int(part or 0) for part in duration.groups())
        return now.timestamp() + timedelta(hours=hours, minutes=minutes, seconds=seconds).total_seconds()
    if clock := _CLOCK.fullmatch(text):
        # A night's job that starts late must not run all day.
        today = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
        moments = ((today + timedelta(days=days)).timestamp() for days in (-1, 0, 1))
        return min(moments, key=lambda moment: abs(moment - now.timestamp()))
    try:
        if "-" in text:
            return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        pass
    raise ClusterError(
        f"gpu_stop_after is {setting!r}. Give a duration (90m, 1h30m), a time in quotes ('6:30'; YAML reads it as a "
        "number without them) or a moment (2027-01-31T06:30+01:00)."
    )


def parse_windows(given: Any) -> tuple[Window, ...]:
    """One, a list, or a survey's text with one on each line."""
    entries = given if isinstance(given, list) else [given or ""]
    texts = [text.strip() for entry in entries for text in re.split(r"[;\n]", str(entry)) if text.strip()]
    if len(texts) > _MOST_WINDOWS or any(len(text) > _LONGEST for text in texts):
        raise ClusterError(f"gpu_window takes up to {_MOST_WINDOWS} windows, of {_LONGEST} characters each.")
    return tuple(map(_window, texts))


def _window(text: str) -> Window:
    found = _WINDOW.fullmatch(text)
    if found:
        start, end = int(found[2]) * 60 + int(found[3]), int(found[4]) * 60 + int(found[5])
        days, zone = _days(found[1]) if found[1] else range(7), _zones().get(found[6].lower())
        if days and zone and start != end and start < _DAY and end <= _DAY:
            return Window(frozenset(days), start, end, ZoneInfo(zone))
    raise ClusterError(f"gpu_window has {text!r}. Give days if you like, two times and a zone: {_nearest(text)!r}.")


def _days(text: str) -> list[int]:
    """Empty if one of them is no day."""
    days = []
    for part in re.sub(r"\s*-\s*", "-", text.lower()).replace(",", " ").split():
        ends = [
            index for name in part.split("-") for index, day in enumerate(_DAYS) if name[2:] and day.startswith(name)
        ]
        if len(ends) != part.count("-") + 1 or len(ends) > 2:
            return []
        days += [(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)]
    return days


def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _nearest(text: str) -> str:
    """The right form that is most like the text."""
    span = _SPAN.search(text)
    if span is None:
        return "Sat,Sun 01:00-05:00 Europe/Berlin"
    start, end = _clock(*span.groups()[:3]), _clock(*span.groups()[3:])
    times = f"{start}-{end}" if start != end else "00:00-24:00"
    days = text[: span.start()].strip()
    if not _days(days):
        days = ",".join(_closest(word, _DAYS)[:3].title() for word in re.findall("[a-z]+", days.lower()))
    zones, said = _zones(), text[span.end() :].strip().lower().replace(" ", "_")
    cities = {name.rpartition("/")[2]: name for name in sorted(zones)}
    zone = zones[_closest(said, zones) if "/" in said else cities[_closest(said, cities)]] if said else "UTC"
    return f"{days} {times} {zone}".strip()


def _clock(hour: str, minute: str | None, half: str | None) -> str:
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour) % 24
    return f"{hours:02}:{min(int(minute or 0), 59):02}"


def _closest(word: str, known: Iterable[str]) -> str:
    return get_close_matches(word, list(known), 1, 0)[0]

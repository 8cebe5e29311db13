# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The end of a maintenance window, as people write it."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from ..kube.errors import ClusterError

_DURATION = re.compile(r"(?:(\d{1,6})h)?\s*(?:(\d{1,6})m)?\s*(?:(\d{1,9})s)?")
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)")


def end_of_window(setting: str, now: datetime) -> float | None:
    """A duration, the next time the controller's clock shows HH:MM, or an ISO 8601 moment; as Unix time."""
    text = setting.strip()
    if not text:
        return None
    if duration := _DURATION.fullmatch(text):
        hours, minutes, seconds = (int(part or 0) for part in duration.groups())
        return (now + timedelta(hours=hours, minutes=minutes, seconds=seconds)).timestamp()
    if clock := _CLOCK.fullmatch(text):
        moment = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
        return (moment if moment > now else moment + timedelta(days=1)).timestamp()
    try:
        if "-" in text:
            return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        pass
    raise ClusterError(
        f"gpu_stop_after is {setting!r}. Give a duration (90m, 1h30m), a time in quotes ('6:30'; YAML reads it as a "
        "number without them) or a moment (2027-01-31T06:30+01:00)."
    )

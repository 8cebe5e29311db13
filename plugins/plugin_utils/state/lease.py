# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One disruptive run at a time, by a Lease. The lease of a run that was killed runs out."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError, DeadlineError
from .record import STATE_NAMESPACE

SECONDS = 20
_TWO_RENEWALS = 7  # seconds
_BEYOND_ANY_SKEW = 900  # seconds
_NAME = "gpuops-nvidia-run"
FOLDER = paths.of("leases", STATE_NAMESPACE)
_PATH = f"{FOLDER}/{_NAME}"


def holder(api: Api) -> str | None:
    lease = api.find(_PATH)
    return lease["spec"].get("holderIdentity") if lease else None


@dataclass(frozen=True)
class Holder:
    identity: str
    at_work: bool  # False: the run was killed, and has left its lease behind


def watch_holder(api: Api) -> Holder | None:
    """Who has the lease, and whether that run lives. Clocks may disagree, so only a renewal that we see counts."""
    first = lease = api.find(_PATH)
    if first is None:
        return None
    renewed = first["spec"].get("renewTime")
    long_ago = not renewed or time.time() - datetime.fromisoformat(renewed).timestamp() > _BEYOND_ANY_SKEW
    deadline = time.monotonic() + (0 if long_ago else _TWO_RENEWALS)
    while lease == first and time.monotonic() < deadline:
        time.sleep(0.25)
        lease = api.find(_PATH)
    return Holder(lease["spec"].get("holderIdentity", ""), lease != first) if lease else None


def acquire(api: Api, identity: str, timeout: float, on_wait: Callable[[str], None]) -> None:
    deadline = time.monotonic() + timeout
    seen, unchanged_for, announced = "", 0, ""
    while True:
        lease = api.find(_PATH)
        if lease is not None:
            other = lease["spec"].get("holderIdentity", "")
            if other == identity:
                return
            # Counting our own looks needs no agreement between clocks, and an outage of the server doesn't count.
            unchanged_for = unchanged_for + 1 if lease["metadata"]["resourceVersion"] == seen else 0
            renewed, seen = bool(seen), lease["metadata"]["resourceVersion"]
            if other != announced:
                on_wait(announced := other)
            if time.monotonic() > deadline and unchanged_for == 0 and renewed:
                raise DeadlineError(f"Another run, {other}, is still at work after {timeout:.0f} s. Try again later.")
        if (lease is None or unchanged_for >= SECONDS) and _write(api, lease, identity):
            return
        time.sleep(1)


def renew(api: Api, identity: str) -> bool:
    """False once the lease is no longer ours."""
    lease = api.find(_PATH)
    if lease is None or lease["spec"].get("holderIdentity") != identity:
        return False
    _write(api, lease, identity)
    return True


def release(api: Api, identity: str) -> None:
    lease = api.find(_PATH)
    if lease and lease["spec"].get("holderIdentity") == identity:
        api.delete(_PATH, preconditions={"uid": lease["metadata"]["uid"]})


def _write(api: Api, current: Object | None, identity: str) -> bool:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": identity, "leaseDurationSeconds": SECONDS, "renewTime": now}
    try:
        if current is None:
            api.create(FOLDER, {"metadata": {"name": _NAME}, "spec": spec})
        else:
            api.replace(_PATH, {**current, "spec": spec})
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True

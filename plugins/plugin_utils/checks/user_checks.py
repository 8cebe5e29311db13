# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The user's own checks: an expression that must hold for some objects, or a pattern in some pods' logs."""

from __future__ import annotations

import hashlib
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError, ClusterError

try:
    import jmespath
    from jmespath.exceptions import JMESPathError
    from jmespath.functions import Functions
except ImportError:
    jmespath = None  # type: ignore[assignment]

LOG_BYTES = 4 * 1024 * 1024
_LOG_LINES = 10_000
_API_VERSIONS = {"Deployment": "apps/v1", "DaemonSet": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1"}


@dataclass(frozen=True)
class UserCheck:
    name: str = ""
    kind: str = "Pod"
    api_version: str = ""
    namespace: str = ""
    selector: str = ""
    expression: str = ""
    log_pattern: str = ""
    container: str = ""
    timeout: int = 120

    @classmethod
    def parse(cls, given: Any) -> UserCheck:
        """Raises ClusterError, with the cause, for a check that could never pass."""
        if not isinstance(given, Mapping):
            raise ClusterError(f"A check is a mapping, not {given!r}.")
        if unknown := sorted(set(given) - {member.name for member in fields(cls)}):
            raise ClusterError(f"A check has no key {unknown[0]}; it has {', '.join(m.name for m in fields(cls))}.")
        if not str(given.get("timeout", 0)).isdigit():
            raise ClusterError(f"A check's timeout is a number of seconds, not {given['timeout']!r}.")
        text: dict[str, Any] = {key: str(value) for key, value in given.items() if value is not None}
        check = cls(**{**text, "timeout": int(given.get("timeout", cls.timeout))})
        if not (check.expression or check.log_pattern):
            raise ClusterError(f"The check {check.title} has neither an expression nor a log_pattern.")
        if check.log_pattern and check.kind != "Pod":
            raise ClusterError(f"The check {check.title} has a log_pattern, but only pods have logs.")
        try:
            re.compile(check.log_pattern)
        except re.error as error:
            raise ClusterError(f"The log_pattern of {check.title} is no regular expression: {error}") from None
        if check.expression:
            _compile(check)
        return check

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(replace(self, timeout=0)).encode()).hexdigest()[:12]

    @property
    def title(self) -> str:
        return self.name or " ".join(filter(None, (self.kind, self.namespace, self.selector)))


def _compile(check: UserCheck) -> None:
    if jmespath is None:
        raise ClusterError(f"Checks need the Python package jmespath. Run: {sys.executable} -m pip install jmespath")
    try:
        nodes = [jmespath.compile(check.expression).parsed]
    except JMESPathError as error:
        raise ClusterError(f"The expression of {check.title} isn't JMESPath: {error}") from None
    for node in nodes:
        # JMESPath itself notices an unknown function only when it gets there.
        if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
            raise ClusterError(f"The expression of {check.title} calls {node['value']}(), which JMESPath doesn't have.")
        nodes += [child for child in node["children"] if isinstance(child, dict)]


def selected_objects(api: Api, check: UserCheck) -> list[Object]:
    """Raises ClusterError for a kind or a selector that the cluster doesn't accept."""
    version = check.api_version or _API_VERSIONS.get(check.kind, "v1")
    metadata = {"name": "", "namespace": check.namespace}
    path = api.path_of({"apiVersion": version, "kind": check.kind, "metadata": metadata})
    return list(api.items(path.replace("/namespaces//", "/").rstrip("/"), labelSelector=check.selector))


def run_check(api: Api, check: UserCheck) -> list[str]:
    """Why it doesn't hold, once its time is up: workloads need a while to come back after the last drain."""
    give_up = time.monotonic() + check.timeout
    while True:
        objects = [raw for raw in selected_objects(api, check) if "deletionTimestamp" not in raw["metadata"]]
        failures = [failure for raw in objects if (failure := _failure(api, check, raw))]
        if not objects:
            failures = [f"No {check.kind} matches {check.selector or 'at all'}."]
        if not failures or time.monotonic() >= give_up:
            return failures
        time.sleep(2)


def _failure(api: Api, check: UserCheck, raw: Object) -> str:
    name = raw["metadata"]["name"]
    if check.expression:
        try:
            result = jmespath.search(check.expression, raw)
        except JMESPathError as error:
            return f"{name}: {type(error).__name__} in {check.expression}"
        if result is False or result in (None, "", [], {}):  # JMESPath's falsehood, in which 0 is true
            return f"{name}: {check.expression} is {result!r}"
    if check.log_pattern:
        path = paths.of("pods", raw["metadata"]["namespace"], name) + "/log"
        container = check.container or raw["spec"]["containers"][0]["name"]
        try:
            return _log_failure(name, check.log_pattern, _newest_lines(api, path, container))
        except ApiError as error:
            return f"{name}: {error}"
    return ""


def _newest_lines(api: Api, path: str, container: str) -> str:
    """The limit on bytes cuts off the end, which is what counts."""
    lines = _LOG_LINES
    while True:
        log = api.text(path, container=container, tailLines=lines, limitBytes=LOG_BYTES)
        if len(log.encode()) < LOG_BYTES or lines == 1:
            return log
        lines //= 10


def _log_failure(pod: str, pattern: str, log: str) -> str:
    """A match is out of date if the pod has since said the same with other figures, or after the same long opening."""
    matches = list(re.finditer(pattern, log, re.MULTILINE))
    if not matches:
        return f"{pod}: its log doesn't contain {pattern}"
    newest = matches[-1]
    alike = [r"\d+".join(map(re.escape, re.split(r"\d+", newest[0])))] if re.search(r"[^\d\s]", newest[0]) else []
    alike += map(re.escape, re.findall(r"^\^?([\w :=/-]{12,})(?![?*{])", pattern))
    later = log[newest.end() :].partition("\n")[2]
    outdated = any(re.search(form, later) for form in alike)
    return f"{pod}: only an old line of its log has {pattern}, and a newer one says otherwise" if outdated else ""

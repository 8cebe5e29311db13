"""Random secrets under random names, in every place that one can come from, against every output."""

import json
import stat
import string
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import redaction
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.options import documented_options
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.evidence import explain
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis import diagnose
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.pod_evidence import with_pod_evidence
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.report import build_report, bundle_members
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.view import ClusterView
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import values_diff
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings, operator_values
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import (
    Report,
    terminal_text,
    write_bundle,
    write_report,
)
from support import builders as b
from support.diagnosis_cases import CRASH
from support.runtime_layouts import CRI, ROOT, default, handler
from support.runtime_node import TOOLKIT, Node

# No output holds these by chance, and no pattern for keys or long tokens finds the short ones.
CORES = st.text("qxzjvk", min_size=5, max_size=12).map(lambda letters: f"{letters}7{letters[::-1]}")
NAMES = st.text(string.ascii_uppercase + "_", min_size=1, max_size=12).map(lambda name: f"X{name}X")
SIGNS = st.sampled_from(["", "/", "@", ":", "+", "=", "%2F", "!", "/a@"])
IN_LOGS = [
    "{name}={secret}",
    'export {name}="two {secret}"',
    "{name} = {secret}",
    '{{"{name}": "{secret}"}}',
    'msg="bad config {name}={secret}"',
    "run --{name}={secret}",
    "api_key: {secret}",
    "Authorization: Bearer {secret}",
    "fetch http://bob:{secret}@proxy:3128/x",
    "+ curl -u bob:{secret} https://mirror",
    "via bob:{secret}@proxy:3128",
    "using {core}A1b2C3d4E5",
]


@pytest.fixture(autouse=True)
def _forget():
    with mock.patch.object(redaction, "_remembered", set()):
        yield


class Logs:
    def __init__(self, text):
        self._text = text

    def text(self, *_, **_query):
        return self._text

    def items(self, *_, **_query):
        return [{"reason": "Failed", "message": self._text}]


def outputs_of(report, members):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(path) for path in (*write_report(report, folder), write_bundle(report, folder, members))]
        assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
        with tarfile.open(paths[-1]) as bundle:
            assert {member.mode for member in bundle} == {0o600}
            packed = [bundle.extractfile(member).read().decode() for member in bundle]
        return [terminal_text(report), *(path.read_text() for path in paths[:-1]), *packed]


def diagnosed(log, policy=None):
    """All that `diagnose` and a failed turn give of a driver pod that has logged this."""
    pod = b.operand_pod("driver", containers=[b.container(waiting=CRASH.waiting, restarts=9, message=log)], message=log)
    cluster = b.operator_cluster(operands=[pod], policy={**b.policy(), "spec": policy or b.values()})
    view = with_pod_evidence(Logs(log), ClusterView(b.NOW, (), cluster))
    return [explain(Logs(log), pod), *outputs_of(build_report(view, diagnose(view)), bundle_members(view))]


@settings(max_examples=30)
@given(CORES, NAMES, SIGNS, st.integers(10**8, 10**9))
def test_a_secret_in_values_or_a_proxy_reaches_no_output_even_if_a_pod_logs_it_bare(core, name, sign, number):
    secret = f"{core}{sign}{core}"
    own = {
        "driver": {"env": [{"name": name, "value": secret}], "args": [f"--{name}={secret}"], name: secret},
        "toolkit": {"annotations": {name: secret}, "repository": f"bob:{secret}@registry/nvidia"},
        "credentials": {"name": secret, "more": [{"version": secret}]},
        "token": number,
    }
    proxy = {"http_proxy": f"bob:{secret}@proxy:3128", "https_proxy": f"http://bob:{secret}@proxy:3128"}
    group = {"name": "a", "nodeSelector": {"a": "b"}, "env": [{"name": name, "value": secret}]}
    options = {
        key: option.get("default") for key, option in documented_options("gpu_run")["operator"]["options"].items()
    }
    given_ = OperatorSettings.from_options({**options, "values": own, "proxy": proxy, "driver_groups": [group]})
    values = operator_values(given_, {}, {}, {})

    plan = Report("plan", cluster={"values": values, "driver_groups": {"a": given_.groups[0].spec}})
    outputs = [*outputs_of(plan, {}), *values_diff({}, values, "").values(), *values_diff(values, {}, "").values()]
    outputs += diagnosed(f"cannot log in with {secret} or {number}", values)

    assert [output for output in outputs if core in output or str(number) in output] == []


@settings(max_examples=60)
@given(CORES, NAMES, SIGNS, st.sampled_from(IN_LOGS))
def test_a_secret_that_only_a_log_knows_reaches_no_output(core, name, sign, form):
    line = form.format(name=name, secret=f"{core}{sign}{core}", core=core)
    assert [output for output in diagnosed(f"starting\n{line}\nfailed") if core in output] == []


@given(CORES, NAMES, st.booleans())
def test_a_secret_in_a_runtimes_files_reaches_no_diff(core, name, by_flags):
    option = f'[{CRI[2]}.containerd.runtimes.nvidia.more]\n{name} = "{core}"\napi_key = "{core}"\n'
    files = {ROOT: f"version = 2\n{default(2, 'nvidia')}{handler(2, 'runc')}{handler(2, 'nvidia', TOOLKIT)}{option}"}
    if by_flags:
        flags = f"--{name} {core} --add-runtime=nvidia={TOOLKIT} -t {core}"
        files["/etc/systemd/system/docker.service.d/a.conf"] = f"[Service]\nExecStart=/usr/bin/dockerd {flags}\n"
    with tempfile.TemporaryDirectory() as folder:
        node = Node(Path(folder), files)
        saved = node.save()
        results = [node.facts(), node.run("absent"), node.run("restored", saved=saved)]
    assert [len(result["changes"]) for result in results[1:]] == [1 + by_flags] * 2
    assert core not in repr(results)


def test_a_hosts_error_loses_the_login_that_apt_has_quoted():
    assert "horse" not in str(HostError("E: Failed to fetch http://bob:correct/horse@mirror/debian"))


def test_what_is_harmless_stays_readable():
    values = b.values(
        toolkit__env=[{"name": "CONTAINERD_SOCKET", "value": "/run/a.sock"}, {"name": "A", "value": "true"}]
    )
    assert redaction.redact_settings(values) == values
    proxy = redaction.redact_settings({"env": [{"name": "https_proxy", "value": "http://a:b/c@proxy:3128"}]})
    assert proxy["env"][0]["value"] == "http://********@proxy:3128"
    for line in (
        'level=error msg="no runtime for \\"nvidia\\" is configured"',
        "rpc error: code = Unknown desc = unresolvable CDI devices management.nvidia.com/gpu=all",
        f"can't pull nvcr.io/nvidia/driver:580@sha256:{'ab12' * 16} on root@gpu-1",
        "XidCriticalError: Xid=79 on Device=GPU-8d4a1c2e-0b7f-4c59-9a3e-5f6d7e8a9b0c; DRIVER_VERSION=580.126.20",
    ):
        assert redaction.redact_foreign(line) == line


def test_a_fault_is_recognised_in_a_field_that_is_hidden():
    outputs = diagnosed('output="modprobe horse: Key was rejected by service"')
    assert "secure-boot-rejected" in outputs[1] and "horse" not in "".join(outputs)


@pytest.mark.parametrize("secret", ["correcthorsebattery", "48213377", "Hunter2"])
def test_a_plain_password_in_env_is_known_in_a_log(secret):
    redaction.remember({"env": [{"name": "MIRROR_LOGIN", "value": secret}]})
    assert secret not in redaction.redact_foreign(f"logging in with {secret}")


def test_a_diff_says_that_a_hidden_value_changes():
    before, after = (
        {"driver": {"env": [{"name": "A", "value": value}, {"name": "B", "value": "b"}]}} for value in "ab"
    )
    assert json.dumps(values_diff(before, after, "")).count("(changed)") == 1

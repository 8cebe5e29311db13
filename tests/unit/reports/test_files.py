"""What lands on disk, and what must not."""

import errno
import json
import os
import re
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.finding import Finding
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import (
    NodeRow,
    Origin,
    Report,
    terminal_text,
    write_bundle,
    write_report,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import ClusterRecord
from support import sample_reports

SECRET = "s3cr3tvalue"


def members(bundle):
    with tarfile.open(bundle) as archive:
        return {member.name: archive.extractfile(member).read().decode() for member in archive}


def test_json_holds_findings_nodes_and_cluster(tmp_path):
    paths = write_report(sample_reports.plan(), tmp_path / "new/folder")

    assert paths == [str(tmp_path / "new/folder" / name) for name in ("plan.json", "plan.html")]
    document = json.loads(Path(paths[0]).read_text())
    assert document["format"] == 1
    assert document["counts"] == {"error": 1, "warning": 0, "info": 0}
    (finding,) = document["findings"]
    assert [finding[key] for key in ("id", "severity", "node", "summary", "evidence", "fix")] == [
        "budget",
        "error",
        None,
        "A disruption budget allows nothing.",
        ["training/all"],
        "Relax it.",
    ]
    assert document["nodes"][0]["details"]["evictions"] == ["training/worker-0"]
    assert document["cluster"]["lowest_gpu_count"] == 8
    assert document["unseen"] == ["gpu-03 is unreachable."]


def test_the_page_names_the_origin_the_pace_and_the_schedule(tmp_path):
    cluster = {"schedule": ["First <this>.", "Then that."], "pace": "One at a time."}
    report = Report("plan", cluster=cluster, origin=Origin("prod", "https://api.example", "ansible-playbook x"))
    page = Path(write_report(report, tmp_path)[1]).read_text()
    wanted = ("prod (https://api.example)", "<code>ansible-playbook x</code>", "One at a time.")
    assert [text for text in wanted if text not in page] == []
    assert "<div>First &lt;this&gt;.</div><div>Then that.</div>" in page


def test_a_kept_report_is_private_and_outlasts_the_next(tmp_path):
    paths = [Path(path) for path in write_report(sample_reports.migrate(2), tmp_path, keep=True)]
    first = [path.read_bytes() for path in paths[:2]]
    write_report(sample_reports.migrate(3), tmp_path)

    assert set(tmp_path.glob("history/*")) == set(paths[2:])
    assert [path.read_bytes() for path in paths[2:]] == first
    assert re.fullmatch(r"\d{8}T\d{6}Z-migrate.json", paths[2].name)
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "reports").touch()
    with pytest.raises(ClusterError, match=f"{tmp_path}/reports: Not a directory. Set gpu_report_dir"):
        write_report(Report("plan"), tmp_path / "reports")


def test_a_full_disk_leaves_the_earlier_report(tmp_path, monkeypatch):
    write_report(sample_reports.diagnose(3), tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ClusterError, match="No space left"):
        write_report(sample_reports.diagnose(6), tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "text",
    [
        f"HTTPS_PROXY=http://user:{SECRET}@proxy:3128",
        f'+  password = "two words {SECRET}"',
        f'password = "a\\"{SECRET}"',
        f"\x1b[36mtoken\x1b[0m={SECRET}",
        f"Authorization: Bearer {SECRET}",
        f'msg="{{\\"auth\\":\\"{SECRET}\\"}}"',
        f"helm registry login --password {SECRET}",
        f"client-key-data: {SECRET}",
        f"-----BEGIN EC PRIVATE KEY-----\n{SECRET}\n-----END EC PRIVATE KEY-----",
        f"refused eyJhbGciOiJSUzI1.{SECRET}.c2ln",
    ],
)
def test_a_secret_in_text_reaches_no_output(tmp_path, text):
    row = NodeRow("gpu-1", reason=text, details={"config_changes": ({"path": "/etc/x", "diff": text},)})
    report = Report("plan", [Finding("x", "error", "gpu-1", text, (text,), text)], [row], {"note": text}, [text])

    outputs = [terminal_text(report), *(Path(path).read_text() for path in write_report(report, tmp_path))]
    outputs += members(write_bundle(report, tmp_path, {"log": text, "bytes": text.encode()})).values()

    assert len(outputs) == 7
    assert [output for output in outputs if SECRET in output or "********" not in output] == []


@pytest.mark.parametrize(
    "data",
    [
        {"driver": {"env": ({"name": "LICENSE_TOKEN", "value": SECRET},)}},
        {"registry": {"password": SECRET}},
        {"registry": {"password": 31337}},
        {"kind": "Secret", "data": {"anything": SECRET}},
        ClusterRecord("operator", "namespace", adopted_values={"anything": SECRET}),
    ],
)
def test_a_secret_in_data_reaches_no_output(tmp_path, data):
    bundle = members(write_bundle(Report("plan", cluster={"values": data}), tmp_path, {"data": data}))
    assert len(bundle) == 3
    assert [name for name, text in bundle.items() if SECRET in text or "31337" in text] == []


@pytest.mark.parametrize(
    "text",
    [
        'secrets is forbidden: User "ops" cannot list resource "secrets"',
        "imagePullSecrets: [regcred]",
        "docker login --password-stdin registry.example.com",
        "401 Unauthorized: nvcr.io/nvidia/driver@sha256:abc",
    ],
)
def test_harmless_text_stays(text):
    assert Report("plan", unseen=[text]).document()["unseen"] == [text]


def test_a_bundle_stays_in_its_folder_and_loses_nothing(tmp_path):
    extra = {"facts/gpu-1": {"gpus": 8}, "../../etc/passwd": "one", "/root": "two", "plan.json": "three", "": "four"}

    bundle = members(write_bundle(Report("plan"), tmp_path, extra))

    assert all(name.startswith("plan-bundle/") and ".." not in name.split("/") for name in bundle)
    assert json.loads(bundle["plan-bundle/facts/gpu-1.json"]) == {"gpus": 8}
    assert json.loads(bundle["plan-bundle/plan.json"])["name"] == "plan"
    assert {"one", "two", "three", "four"} <= set(bundle.values())


TEXT = st.text(st.characters(), max_size=20)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["path", "diff", "a"]), inner),
    max_leaves=6,
)


@settings(max_examples=25)
@given(text=TEXT, data=DATA)
def test_any_text_and_details_can_be_written(tmp_path, text, data):
    row = NodeRow(text, text, text, layers={text: "ok"}, timeline={text: 5}, details={"packages": data})
    report = Report("diagnose", [Finding(text, "info", text, text, (text,), text)], [row], {"values": data}, [text])

    document, page = (Path(path).read_text() for path in write_report(report, tmp_path))

    assert len(json.loads(document)["nodes"]) == page.count("<tbody") == 1
    assert not any(ord(letter) < 32 and letter not in "\n\t" for letter in terminal_text(report))

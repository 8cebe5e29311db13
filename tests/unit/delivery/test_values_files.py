import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.options import documented_options
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings

TEXT = "# für alle Knoten\nmig:\n  strategy: mixed  # as before\n"
DEFAULTS = {
    name: option.get("default") for name, option in documented_options("gpu_run")["operator"]["options"].items()
}


@pytest.fixture
def values_of(tmp_path):
    def read(content):
        (tmp_path / "values.yml").write_bytes(content)
        return OperatorSettings.from_options({**DEFAULTS, "values_files": [str(tmp_path / "values.yml")]}).values

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_editors_make_no_difference(values_of, encoding, newline):
    assert values_of(TEXT.replace("\n", newline).encode(encoding)) == {"mig": {"strategy": "mixed"}}


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"---\r\n", b"# nothing yet\n"])
def test_a_file_without_values_changes_none(values_of, content):
    assert values_of(content) == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"mig:\n\tstrategy: mixed\n", "in line 2"),
        (b"- mig\n", "holds a list"),
        (TEXT.encode("cp1252"), "invalid start byte"),
        (b"#" * (2**20 + 1), "over 1 MiB"),
    ],
    ids=["tab", "list", "encoding", "size"],
)
def test_a_bad_file_is_named_with_its_fault(values_of, content, cause):
    with pytest.raises(ClusterError, match=f"values.yml .*{cause}"):
        values_of(content)


@pytest.mark.parametrize("typed", ["26.3.3", "v26.3.3", " v26.3.3\r\n"])
def test_the_chart_version_needs_no_v(typed):
    assert OperatorSettings.from_options({**DEFAULTS, "chart_version": typed}).chart_version == "v26.3.3"


def test_a_date_stays_text(values_of):
    assert values_of(b"annotations: {reviewed: 2026-12-01}") == {"annotations": {"reviewed": "2026-12-01"}}

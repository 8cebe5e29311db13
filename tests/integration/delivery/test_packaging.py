"""The built collection before the tools that judge one."""

import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from support import installs
from support.toolboxes import ROOT, call, publishing_tools


@pytest.fixture(scope="module")
def tools():
    return publishing_tools()


@pytest.fixture(scope="module")
def built(tools, tmp_path_factory):
    """The tarball, and the folder of the copy installed from it."""
    folder = tmp_path_factory.mktemp("built")
    installed = installs.from_tarball(tools, folder) / "ansible_collections/gpuops/nvidia"
    return next(folder.glob("*.tar.gz")), installed


def test_the_tarball_holds_the_product_alone(built):
    with tarfile.open(built[0]) as archive:
        top = {name.partition("/")[0] for name in archive.getnames()}
    assert {"plugins", "roles", "playbooks", "meta", "awx", "docs", "LICENSE", "bindep.txt", "requirements.txt"} <= top
    assert not {name for name in top if name.startswith(".") or name in ("tests", "tools", "reports", "ansible.cfg")}


def test_galaxy_imports_it(tools, built, tmp_path):
    (tmp_path / "importer.cfg").write_text("[galaxy-importer]\nRUN_ANSIBLE_LINT = False\n")  # `make lint` does
    command = ("python", "-m", "galaxy_importer.main", built[0])
    output = call(tools, *command, cwd=tmp_path, GALAXY_IMPORTER_CONFIG=tmp_path / "importer.cfg")
    assert "Importer processing completed successfully" in output
    assert [line for line in output.splitlines() if "WARNING" in line or "ERROR" in line] == []


def test_antsibull_accepts_the_plugins_documentation(tools, built, tmp_path):
    call(tools, "antsibull-docs", "lint-collection-docs", "--plugin-docs", built[1], cwd=tmp_path)


def test_the_changelog_is_well_formed(tools, tmp_path):
    call(
        tools,
        "antsibull-changelog",
        "lint-changelog-yaml",
        "--strict",
        ROOT / "changelogs/changelog.yaml",
        cwd=tmp_path,
    )


def test_ansible_builder_turns_the_environment_into_a_build_with_helm_and_our_libraries(tools, built, tmp_path):
    project = shutil.copytree(ROOT / "awx", tmp_path / "project")
    call(tools, "ansible-builder", "create", "--output-filename", "Containerfile", cwd=project)
    assert "helm version" in (project / "context/Containerfile").read_text()
    needs = call(tools, "ansible-builder", "introspect", built[1].parents[2], cwd=tmp_path)
    assert [name for name in ("kubernetes", "tomlkit", "jmespath", "openssh-clients") if name not in needs] == []


def test_the_generated_docs_are_current(tmp_path):
    collections = ROOT / ".venv/collections"
    environment = {"PYTHONPATH": f"{collections}:{ROOT / 'tests'}", "ANSIBLE_COLLECTIONS_PATH": collections}
    call(Path(sys.executable).parent, "python", ROOT / "tools/generate_docs.py", "--check", cwd=tmp_path, **environment)

"""The collection as a user gets it: from the tarball or from a git URL, into an empty folder."""

import os
import re
import shutil

from support.toolboxes import ROOT, call

PLACEHOLDER = "https://git.example.com/gpuops.nvidia.git"
LEFT_OUT = shutil.ignore_patterns(".*", "__pycache__", "*.tar.gz", "tests")


def build_tarball(tools, folder):
    call(tools, "ansible-galaxy", "collection", "build", ROOT, "--output-path", folder, cwd=folder)
    (tarball,) = folder.glob("gpuops-nvidia-*.tar.gz")
    return tarball


def from_tarball(tools, folder):
    """Returns the collections path."""
    return _install(tools, folder, build_tarball(tools, folder))


def repository(tools, folder):
    """One that holds the working tree."""
    clone = shutil.copytree(ROOT, folder / "repository", ignore=LEFT_OUT)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init", "--initial-branch=main"), ("add", "."), (*author, "commit", "--message=Snapshot")):
        call(tools, "git", *command, cwd=clone)
    return clone


def from_git(tools, folder):
    """Through the requirements file that AWX reads."""
    published = (ROOT / "awx/collections/requirements.yml").read_text()
    (folder / "requirements.yml").write_text(published.replace(PLACEHOLDER, repository(tools, folder).as_uri()))
    return _install(tools, folder, "--requirements-file", "requirements.yml")


def pip_settings():
    """How this machine reaches its packages."""
    return {name: value for name, value in os.environ.items() if re.match("PIP_|SSL_|.*_proxy$", name, re.I)}


def _install(tools, folder, *source):
    path = folder / "collections"
    call(tools, "ansible-galaxy", "collection", "install", "--offline", "--collections-path", path, *source, cwd=folder)
    return path

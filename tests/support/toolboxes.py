"""Python environments beside the development one, each fetched once: other controllers, and the publishing tools."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from lab.downloads import cached, python
from lab.machine import run

ROOT = Path(__file__).parents[2]
# cryptography 51 makes ansible-core 2.19 print a deprecation warning of its own.
CONTROLLERS = {
    "oldest": ("3.11", "ansible-core==2.19.0", "cryptography<51", "kubernetes==26.1.0", "tomlkit==0.12.0", "jmespath"),
    "newest": ("3.14", "ansible-core==2.22.0", "kubernetes==37.0.3", "tomlkit==0.15.3", "jmespath"),
    "without-libraries": ("3.11", "ansible-core==2.19.15", "cryptography<51"),
}
PUBLISHING = (
    "ansible-builder==3.2.0",
    "ansible-core==2.19.15",
    "antsibull-changelog==0.36.0",
    "antsibull-docs==2.28.0",
    "galaxy-importer==0.4.44",
)
PYTHON38 = "/opt/3.8/bin/python"
WITH_AWX = "ansible==12.3.0"


def _environment(name, interpreter, packages):
    def build(folder):
        run(interpreter, "-m", "venv", "--without-pip", folder)
        run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet", *packages)

    return cached(name, (str(interpreter), packages), build) / "bin"


def controller(name):
    """The bin folder of one of CONTROLLERS."""
    version, *packages = CONTROLLERS[name]
    return _environment(f"controller-{name}", python(version), packages)


def publishing_tools():
    return _environment("publishing", python("3.11"), PUBLISHING)


def awx_collections():
    """A collections path with awx.awx, taken out of the last `ansible` package for this Python that has it."""

    def build(folder):
        run(sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder, WITH_AWX)
        (path,) = folder.glob("*.whl")
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith("ansible_collections/awx/")])
        path.unlink()

    return cached("awx", WITH_AWX, build)


def give_python38(root):
    """Copies the oldest Python that nodes may have into that root folder, and returns its path there."""
    bulk = shutil.ignore_patterns("include", "share", "test", "site-packages", "*.a", "libicu*", "libstdc++*")
    shutil.copytree(python("3.8").parents[1], root / "opt/3.8", symlinks=True, ignore=bulk)
    return PYTHON38


def bare_environment(tools, home):
    """What a new user's shell has: no setting of Ansible's, no kubeconfig, no trace of the checkout."""
    return {"PATH": f"{tools}:{os.defpath}", "HOME": str(home), "LANG": "C.UTF-8", "ANSIBLE_NOCOLOR": "1"}


def call(tools, *command, cwd, succeeds=True, **environment):
    """The output of a program from that bin folder, run with `cwd` as its home."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env={**bare_environment(tools, cwd), **{name: str(value) for name, value in environment.items()}},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert (done.returncode == 0) == succeeds, f"exit code {done.returncode}:\n{done.stdout[-6000:]}"
    return done.stdout

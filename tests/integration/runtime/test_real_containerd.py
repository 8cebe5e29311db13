"""The real containerd reads the files, restarts and answers over its CRI. Only systemctl is a stand-in."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime import services, toml
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import NOT_FOUND, Result, System
from support.runtime_layouts import CRI, LAYOUTS, ROOT, drop_in, handler
from support.runtime_node import TOOLKIT, Node, problem_ids

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="containerd needs root")


@pytest.fixture(scope="session")
def containerd(tmp_path_factory):
    """The program in $CONTAINERD, or the distribution's, unpacked and not installed."""
    if "CONTAINERD" in os.environ:
        return os.environ["CONTAINERD"]
    if not shutil.which("apt-get"):
        pytest.skip("Set CONTAINERD to a containerd program")
    folder = tmp_path_factory.mktemp("containerd")
    subprocess.run(["apt-get", "-qq", "download", "containerd"], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "-x", *folder.glob("*.deb"), folder], check=True)
    return str(folder / "usr/bin/containerd")


@pytest.fixture(scope="session")
def newest_version(containerd):
    return toml.loads(subprocess.check_output([containerd, "config", "default"], text=True))["version"]


class Killed(BaseException):
    pass


class Machine(System):
    """Runs containerd on the files under its root."""

    live = True

    def __init__(self, root, containerd):
        super().__init__(root=str(root))
        self.containerd = containerd
        self.daemon = None
        self.starts = 0
        self.before_restart = lambda: None

    def run(self, argv, timeout=60, env=None, data=None):
        if argv[:2] == ["systemctl", "restart"]:
            self.before_restart()
            self.start()
        if argv[0] == "systemctl":
            return Result(0)
        program = self.containerd if argv[0] == "containerd" else self.path(self.which(argv[0]) or argv[0])
        if not os.path.exists(program):
            return Result(NOT_FOUND)
        done = subprocess.run([program, *argv[1:]], capture_output=True, text=True, check=False)
        return Result(done.returncode, done.stdout, done.stderr)

    def start(self):
        self.stop()
        self.starts += 1
        places = {"config": ROOT, "address": "/run/containerd/containerd.sock", "root": "/data", "state": "/state"}
        flags = [f"--{flag}={self.path(path)}" for flag, path in places.items()]
        # It sees the node's /etc, and leaves nothing in the machine's /opt and /run.
        private = 'mount -t tmpfs none /opt; mount -t tmpfs none /run; mount --bind "$0" /etc; exec "$@"'
        command = ["unshare", "--mount", "--net", "sh", "-ec", f"ip link set lo up; {private}", self.path("/etc")]
        self.daemon = subprocess.Popen([*command, self.containerd, *flags], stderr=subprocess.DEVNULL)

    def stop(self):
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()


@pytest.fixture
def boot(containerd):
    with tempfile.TemporaryDirectory() as folder:  # short, for the socket's sake
        machine = Machine(folder, containerd)

        def start(files):
            programs = {"/usr/bin/runc": "#!/bin/sh\n", "/bin/true": "#!/bin/sh\n"}
            node = Node(Path(folder), {**files, **programs, "/run/systemd/system/.keep": ""})
            for program in programs:
                node.path(program).chmod(0o755)
            node.system = machine
            machine.start()
            services.prove(machine, node.facts(), None, 30)
            return node

        yield start
        machine.stop()


def running_default(node):
    return services.running(node.system, node.facts()).default


@pytest.mark.parametrize(
    ("name", "then"),
    [
        *((f"containerd-{version}", "runc") for version in CRI),
        *((f"drop-in-{version}", "runc") for version in (2, 3, 4)),
        ("imported-by-name", "runc"),
        ("import-cycle", "runc"),
        ("drop-in-with-all-settings", "runc"),
        ("crun-was-the-default", "crun"),
    ],
)
def test_reset_restore_and_default(boot, newest_version, name, then):
    files = LAYOUTS[name].before()
    version = toml.loads(files[ROOT]).get("version", 1)
    if version > newest_version or (version == 1 and newest_version > 2):  # containerd 2 ignores such a default
        pytest.skip(f"This containerd doesn't read config version {version}")
    node = boot(files)
    saved = node.save()
    assert running_default(node) == "nvidia"
    for state, options, expected in (("absent", {}, then), ("restored", {"saved": saved}, "nvidia")):
        assert node.run(state, **options)["problems"] == []
        assert running_default(node) == expected
        assert not node.run(state, **options)["changed"]
    node.run("absent")
    assert node.run("default")["problems"] == []
    assert running_default(node) == "nvidia"


def test_a_default_that_was_the_only_handler(boot):
    node = boot({ROOT: drop_in(2)})
    assert node.run("absent")["problems"] == []
    assert running_default(node) == "runc"


def test_the_stock_config(boot, containerd):
    stock = subprocess.check_output([containerd, "config", "default"], text=True)
    node = boot({ROOT: stock})
    assert node.run("default")["problems"] == []
    assert running_default(node) == "nvidia"
    assert node.run("absent")["problems"] == []
    assert node.save()[ROOT].split() == stock.split()


def test_a_run_that_was_killed_before_the_restart_is_finished(boot):
    node = boot({ROOT: "version = 2\n" + handler(2, "runc") + handler(2, "nvidia", TOOLKIT)})

    def die():
        raise Killed

    node.system.before_restart = die
    with pytest.raises(Killed):
        node.run("absent")
    node.system.before_restart = lambda: None
    result = node.run("absent")
    assert (result["changes"], result["restarted"], node.system.starts) == ([], ["containerd"], 2)
    assert not node.run("absent")["changed"]


def test_a_daemon_that_lags_behind_its_files_is_restarted(boot):
    node = boot(LAYOUTS["containerd-2"].before())
    node.write(LAYOUTS["containerd-2"].after())
    assert node.run("absent")["restarted"] == ["containerd"]
    assert running_default(node) == "runc"


def test_no_restart_when_a_reboot_follows(boot):
    node = boot(LAYOUTS["containerd-2"].before())
    assert node.run("absent", restart=False)["changed"]
    assert not node.run("absent", restart=False)["changed"]
    assert running_default(node) == "nvidia"


def test_the_old_files_come_back_if_the_cri_does_not(boot):
    node = boot(LAYOUTS["drop-in-2"].before())
    saved = node.save()
    programs = iter(["/bin/false", node.system.containerd])  # the first start fails, as no trial could foresee
    node.system.before_restart = lambda: setattr(node.system, "containerd", next(programs))
    result = node.run("absent", timeout=5)
    assert problem_ids(result) == ["runtime-change-failed"]
    assert "as they were" in result["msg"]
    assert node.save() == saved
    assert running_default(node) == "nvidia"


@pytest.mark.parametrize("check", [True, False])
def test_a_file_that_containerd_rejects_never_goes_live(boot, check):
    node = boot(LAYOUTS["containerd-2"].before())
    node.write({ROOT: 'oom_score = "low"\n' + node.save()[ROOT]})
    saved = node.save()
    result = node.run("absent", check=check)
    assert problem_ids(result) == ["runtime-config-rejected"]
    assert (node.save(), node.system.starts) == (saved, 1)


def test_a_default_without_its_program_never_goes_live(boot):
    node = boot(LAYOUTS["containerd-2"].before())
    node.path("/usr/bin/runc").unlink()
    assert problem_ids(node.run("absent")) == ["runtime-default-unusable"]
    assert node.save() == LAYOUTS["containerd-2"].before()

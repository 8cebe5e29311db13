"""A host as a folder: real files for its runtime and boot ID, and a small state in place of apt and the kernel."""

import json
import time
import uuid
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from lab.guest.kube import NODES, Api

DRIVER = "570.172.08"
KERNEL, NEW_KERNEL = "6.8.0-40-generic", "6.8.0-45-generic"
TOOLKIT = "/usr/bin/nvidia-container-runtime"
CONFIG = "/etc/containerd/config.toml"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
_CRI = 'plugins."io.containerd.grpc.v1.cri".containerd'
_RUNC = f'[{_CRI}.runtimes.runc]\n  runtime_type = "io.containerd.runc.v2"\n'
_PLAIN = f'version = 2\n\n[{_CRI}]\n  default_runtime_name = "runc"\n\n{_RUNC}'
_WITH_TOOLKIT = (
    _PLAIN.replace('name = "runc"', 'name = "nvidia"')
    + f"\n{_RUNC.replace('runtimes.runc', 'runtimes.nvidia')}"
    + f'\n[{_CRI}.runtimes.nvidia.options]\n  BinaryName = "{TOOLKIT}"\n'
)


@dataclass(frozen=True)
class State:
    installed: str | None = DRIVER  # the driver's version on disk
    loaded: str | None = DRIVER
    snapshot: dict | None = None
    kernel_paused: bool = False
    reboot_owed: bool = False
    kernel: str = KERNEL  # the one that runs
    default_kernel: str = KERNEL
    boots_once: str | None = None
    patch: str = ""  # the stage of one that is unconfirmed
    build_fails: bool = False
    mirror_down: bool = False
    unreachable: bool = False
    reboot_seconds: float = 0
    facts: dict = field(default_factory=dict)  # laid over those that follow from the rest, with __ between the keys


class SimulatedHost:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.name = self.folder.name
        self._pause = self.folder.with_suffix(".pause")

    def create(self, toolkit=True, driver=DRIVER):
        self.write(CONFIG, _WITH_TOOLKIT if toolkit else _PLAIN)
        self.write(BOOT_ID, str(uuid.uuid4()))
        self.write("/steps", "")
        self.path("/run").mkdir()
        self.path("/etc/apt/apt.conf.d").mkdir(parents=True)
        self.write("/var/lib/dpkg/status", "")
        self.write("/state.json", json.dumps(asdict(State(driver, driver))))
        self.set_toolkit(toolkit)

    def path(self, path):
        return self.folder / path.lstrip("/")

    def write(self, path, text):
        """In one step, since the kubelet reads from another process."""
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path("/draft").write_text(text)
        self.path("/draft").replace(self.path(path))

    @property
    def state(self):
        return State(**json.loads(self.path("/state.json").read_text()))

    def change(self, **changes):
        self.write("/state.json", json.dumps(asdict(replace(self.state, **changes))))

    @property
    def boot_id(self):
        return self.path(BOOT_ID).read_text()

    @property
    def has_toolkit(self):
        return self.path(TOOLKIT).exists()

    def set_toolkit(self, installed):
        if installed:
            self.write(TOOLKIT, "#!/bin/sh\n")
            self.path(TOOLKIT).chmod(0o755)
        else:
            self.path(TOOLKIT).unlink(missing_ok=True)

    @property
    def driver_works(self):
        return (state := self.state).loaded is not None and state.loaded == state.installed

    @property
    def default_is_toolkit(self):
        return 'default_runtime_name = "nvidia"' in self.path(CONFIG).read_text()

    @property
    def has_handler(self):
        return "runtimes.nvidia" in self.path(CONFIG).read_text()

    def reboot(self):
        self.note("reboot")
        time.sleep(self.state.reboot_seconds)
        kernel = self.state.boots_once or self.state.default_kernel
        self.change(loaded=self.state.installed, reboot_owed=False, kernel=kernel, boots_once=None)
        self.write(BOOT_ID, str(uuid.uuid4()))

    def note(self, step):
        """Records a step that disrupts the node, and whether its Node was cordoned at that moment."""
        with self.path("/steps").open("a") as log:
            print(json.dumps([step, self._cordoned()]), file=log)

    @property
    def steps(self):
        return [tuple(json.loads(line)) for line in self.path("/steps").read_text().splitlines()]

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def pause_before(self, module):
        """The next task with this module that finds the Node cordoned hangs on its way, until `resume`."""
        self._pause.write_text(module)

    @property
    def paused(self):
        return self._pause.with_suffix(".reached").exists()

    def resume(self):
        self._pause.with_suffix(".reached").unlink()

    def wait_if_paused(self, module):
        if self._pause.exists() and self._pause.read_text() == module and self._cordoned():
            self._pause.rename(self._pause.with_suffix(".reached"))
            while self.paused:
                time.sleep(0.05)

    def _cordoned(self):
        return Api(self.folder.parents[1]).get(f"{NODES}/{self.name}")["spec"].get("unschedulable", False)

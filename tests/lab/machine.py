"""What the lab takes from this machine: folders, a cgroup, network namespaces and mounts."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
OUTPUT = SOURCE.parents[1] / ".lab"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuops-lab"
STATE = Path("/run/gpuops-lab")  # a tmpfs of its own; at a fixed place, so that any clone can clean up
CGROUP_MOUNT = Path("/sys/fs/cgroup/unified" if Path("/sys/fs/cgroup/unified").is_dir() else "/sys/fs/cgroup")
CGROUP = CGROUP_MOUNT / "gpuops-lab"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DEBIAN_13, DEBIAN_12 = "trixie", "bookworm"  # with containerd 1.7, and with 1.6

LINK = "gpuops-lab"
HUB = "gpuops-lab-hub"  # the namespace of the control plane, the image registry and the apt repository
SUBNET = "10.213.0"
HUB_ADDRESS = f"{SUBNET}.1"
SERVICE_ADDRESS = "10.96.0.1"
FILE_SERVER = f"http://{HUB_ADDRESS}:5000"

TOOLS = {
    "mmdebstrap": "mmdebstrap",
    "systemd-nspawn": "systemd-container",
    "ip": "iproute2",
    "ssh-keygen": "openssh-client",
    "openssl": "openssl",
    "/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
}


class LabError(Exception):
    """The lab can't do what was asked; the message says why."""


def say(message):
    print(f"lab: {message}", file=sys.stderr, flush=True)


def run(*command, check=True, **options):
    words = [str(word) for word in command]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(words, capture_output=True, text=True, **options)
    if check and result.returncode:
        raise LabError(f"{shlex.join(words)} exited {result.returncode}:\n{(result.stdout + result.stderr)[-3000:]}")
    return result


def write(path, content, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else content.encode()
    path.write_bytes(data)
    path.chmod(mode or (0o755 if data.startswith(b"#!") else 0o644))


def wait_for(condition, what, timeout=120):
    """Return the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"Waited {timeout} s for {what}. Logs are in {STATE}/logs.")
        time.sleep(0.25)
    return value


def install_tools(tools=TOOLS):
    if os.geteuid():
        raise LabError("The lab needs root: its nodes are containers with their own mounts and networks.")
    missing = [package for tool, package in tools.items() if not (shutil.which(tool) or Path("/", tool).exists())]
    if not missing:
        return
    if not shutil.which("apt-get"):
        raise LabError(f"The lab needs Debian or Ubuntu, or these packages installed: {', '.join(missing)}.")
    say(f"installing {', '.join(missing)}")
    in_turn = ["flock", "/run/lock/gpuops-lab-tools"]  # two test runs may start at once, and `update` waits for no lock
    apt = [*in_turn, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=120"]
    run(*apt, "update", check=False)  # an unrelated repository may be out of reach
    run(*apt, "install", "--yes", "--no-install-recommends", *missing)


def claim():
    if not (CGROUP_MOUNT / "cgroup.procs").exists() or not os.access(CGROUP_MOUNT, os.W_OK):
        raise LabError(f"The lab needs a writable cgroup2 file system at {CGROUP_MOUNT}.")
    if taken := run("ip", "route", "show", "root", f"{SUBNET}.0/24").stdout:
        raise LabError(f"The lab needs {SUBNET}.0/24, which this machine already routes: {taken}")
    STATE.mkdir(exist_ok=True)
    run("mount", "-t", "tmpfs", "-o", "size=20g,mode=700", "gpuops-lab", STATE)
    (STATE / "logs").mkdir()
    run("ip", "netns", "add", HUB)
    # Left to itself, a bridge takes the lowest address of its ports, and changes it under its neighbours' caches.
    bridge = "link add br0 address 02:00:00:00:00:01 type bridge"
    ip(HUB, bridge, f"addr add {HUB_ADDRESS}/24 dev br0", "link set br0 up", "link set lo up")
    ip(HUB, f"addr add {SERVICE_ADDRESS}/32 dev lo")  # pods reach the API server without kube-proxy
    run("ip", "link", "add", LINK, "type", "veth", "peer", "name", "machine", "netns", HUB)
    ip(HUB, "link set machine master br0 up")
    run("ip", "addr", "add", f"{SUBNET}.254/24", "dev", LINK)
    run("ip", "link", "set", LINK, "up")


def ip(namespace, *commands):
    run("ip", "-n", namespace, "-batch", "-", input="\n".join(commands))


def spawn(name, *command, namespace=HUB, env=None):
    """Start a daemon in the cgroup `name`, which is how it is found again."""
    group = CGROUP / name / "main"
    group.mkdir(parents=True, exist_ok=True)
    enter = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group, "nsenter", f"--net=/run/netns/{namespace}"]
    with open(STATE / "logs" / f"{name}.log", "a") as log:
        words = ["setsid", "--fork", *map(str, [*enter, *command])]
        subprocess.run(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", env=env, check=True)


def running(name=""):
    events = CGROUP / name / "cgroup.events"
    return events.exists() and "populated 1" in events.read_text()


def kill(name=""):
    group = CGROUP / name
    if not group.exists():
        return
    (group / "cgroup.kill").write_text("1")
    wait_for(lambda: not running(name), f"the processes of {group} to end", 60)
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


def release():
    kill()  # first, so that open SSH connections learn of it
    if Path("/sys/class/net", LINK).exists():
        run("ip", "link", "delete", LINK)
    for namespace in Path("/run/netns").glob("gpuops-lab-*"):
        run("ip", "netns", "delete", namespace.name)
    if STATE.is_mount():
        run("umount", "--lazy", STATE)
    with contextlib.suppress(FileNotFoundError):
        STATE.rmdir()
    shutil.rmtree(OUTPUT, ignore_errors=True)


def mount_overlay(folder, *lower):
    """Mount a writable view of the lower folders, topmost first, at folder/root. Changes land in folder/upper."""
    for part in ("upper", "work", "root"):
        (folder / part).mkdir(parents=True)
    options = f"lowerdir={':'.join(map(str, lower))},upperdir={folder}/upper,workdir={folder}/work"
    run("mount", "-t", "overlay", "-o", options, "overlay", folder / "root")
    return folder / "root"


def chroot(root, script, check=True):
    """Run a shell script in root. Its /proc, its processes and its mounts end with it."""
    isolate = ["unshare", "--mount", "--pid", "--fork", "chroot", root]
    env = {"PATH": PATH, "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C", "SYSTEMD_OFFLINE": "1"}
    return run(*isolate, "sh", "-ec", f"mount -t proc proc /proc\n{script}", env=env, check=check)

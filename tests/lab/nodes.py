"""A node: a systemd container with its own network, root overlay and cgroup."""

import json
import shlex
import uuid

from lab import machine
from lab.control_plane import ACCESS, api, kubeconfig
from lab.debs import write_files
from lab.downloads import binary
from lab.guest import DRIVER_CRASHES, HARDWARE
from lab.guest.kube import NODES, is_ready
from lab.machine import CGROUP, CGROUP_MOUNT, HUB, HUB_ADDRESS, PATH, STATE, SUBNET, LabError, wait_for, write

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "tlsCertFile": "/etc/kubernetes/kubelet.crt",
    "tlsPrivateKeyFile": "/etc/kubernetes/kubelet.key",
    "clusterDNS": ["10.96.0.10"],  # nothing answers there, but without it every pod gets a warning
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "serializeImagePulls": False,
    "registryPullQPS": 0,
    "featureGates": {"KubeletInUserNamespace": True, "KubeletCrashLoopBackOffMax": True},
    # Shorter than on a real node, to keep the tests short.
    "nodeStatusUpdateFrequency": "2s",
    "nodeStatusReportFrequency": "5m",
    "crashLoopBackOff": {"maxContainerRestartPeriod": "5s"},
}

# systemd-nspawn exits with 133 when the node reboots. Each boot gets a fresh cgroup.
BOOT_LOOP = """
mount --bind {cgroup_mount} /sys/fs/cgroup
mkdir -p /run/systemd && mount -t tmpfs tmpfs /run/systemd
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_SECCOMP=0 SYSTEMD_NSPAWN_LOCK=0
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
while :; do
    group=$(mktemp -d /sys/fs/cgroup/gpuops-lab/{name}/boot-XXXXXX)
    chmod 755 $group
    sh -c 'echo $$ >$0/cgroup.procs && exec "$@"' $group {nspawn}
    [ $? = 133 ] && [ ! -e {folder}/stay-off ] || exit
done
"""


class Node:
    def __init__(self, name):
        self.name = name
        self.number = int(name.removeprefix("gpu-"))
        self.address = f"{SUBNET}.{10 + self.number}"
        self.folder = STATE / "nodes" / name
        self.root = self.folder / "root"  # its files, as this machine sees them; without /run, /proc and /sys
        self.namespace = f"gpuops-lab-{name}"

    def create(self, layers, hardware):
        machine.mount_overlay(self.folder, *layers)
        pods = f"10.214.{self.number}.0/24"
        machine.run("ip", "netns", "add", self.namespace)
        link = f"link add {self.name} type veth peer name eth0 netns {self.namespace}"
        machine.ip(HUB, link, f"link set {self.name} master br0 up", f"route add {pods} via {self.address}")
        address = f"addr add {self.address}/24 dev eth0"
        machine.ip(
            self.namespace, address, "link set eth0 up", "link set lo up", f"route add default via {HUB_ADDRESS}"
        )
        ipam = {"type": "host-local", "subnet": pods, "dataDir": "/run/cni-ipam", "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
        public_key = (ACCESS / "id_ed25519.pub").read_text()
        files = {
            "etc/hostname": f"{self.name}\n",
            "etc/hosts": f"127.0.0.1 localhost\n{self.address} {self.name}\n",
            "etc/machine-id": f"{uuid.uuid4().hex}\n",
            "etc/cni/net.d/10-pods.conflist": json.dumps(network),
            "root/.ssh/authorized_keys": public_key,
            "home/admin/.ssh/authorized_keys": public_key,
            "etc/kubernetes/ca.crt": (ACCESS / "ca.crt").read_text(),
            "etc/kubernetes/kubelet.crt": (ACCESS / "server.crt").read_text(),
            "etc/ssh/ssh_host_ed25519_key.pub": (ACCESS / "host_key.pub").read_text(),
            HARDWARE: json.dumps(hardware),
        }
        write_files(self.root, files)
        token = (ACCESS / f"{self.name}.token").read_text()
        write(self.root / "etc/kubernetes/kubelet.conf", kubeconfig(token, "/etc/kubernetes/ca.crt"), 0o600)
        write(self.root / "etc/kubernetes/kubelet.key", (ACCESS / "server.key").read_text(), 0o600)
        write(self.root / "etc/ssh/ssh_host_ed25519_key", (ACCESS / "host_key").read_text(), 0o600)
        write(self.folder / "kubelet/config.yaml", json.dumps(KUBELET, indent=2))
        (self.folder / "containerd").mkdir()

    def power_on(self, wait=True):
        (self.folder / "stay-off").unlink(missing_ok=True)
        if not machine.running(self.name):
            machine.kill(self.name)
            nspawn = [
                *("systemd-nspawn", "--boot", "--quiet", "--register=no", "--keep-unit", "--console=pipe"),
                *("--capability=CAP_NET_ADMIN", "--resolv-conf=off", "--timezone=off", "--link-journal=no"),
                f"--directory={self.root}",
                f"--machine={self.name}",
                f"--network-namespace-path=/run/netns/{self.namespace}",
                f"--bind-ro={binary('kubelet')}:/usr/bin/kubelet",
                *(f"--bind={self.folder}/{name}:/var/lib/{name}" for name in ("containerd", "kubelet")),
            ]
            values = {"name": self.name, "folder": self.folder, "cgroup_mount": CGROUP_MOUNT}
            script = BOOT_LOOP.format(nspawn=shlex.join(nspawn), **values)
            machine.spawn(self.name, "unshare", "--mount", "sh", "-c", script, env={"PATH": PATH})
        if wait:
            self.wait_ready()

    def power_off(self):
        """Pull the plug."""
        machine.kill(self.name)

    def stay_off_after_next_reboot(self):
        """Until power_on()."""
        (self.folder / "stay-off").touch()

    def reboot(self):
        before = self.boot_id()
        self.run("systemctl reboot", check=False)
        wait_for(lambda: self.boot_id() not in (before, ""), f"{self.name} to reboot")
        self.wait_ready()

    def _init(self):
        try:
            listed = (path.read_text().split() for path in CGROUP.glob(f"{self.name}/boot-*/*/init.scope/cgroup.procs"))
            return next((pids[0] for pids in listed if pids), None)
        except OSError:  # it went down meanwhile
            return None

    def run(self, script, check=True, timeout=600):
        """Run shell code on the node as root, and return the CompletedProcess."""
        if not (init := self._init()):
            raise LabError(f"{self.name} is off.")
        enter = ["nsenter", "--target", init, "--mount", "--uts", "--ipc", "--net", "--pid", "--no-fork"]
        # A shutdown stops every process for a moment. nsenter would stop with its child, for good, so sh does the fork.
        fork = ["sh", "-c", 'bash -c "$0"; exit $?']
        env = {"PATH": PATH, "HOME": "/root", "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}
        return machine.run(*enter, *fork, script, check=check, env=env, timeout=timeout)

    def boot_id(self):
        """Empty while the node is off."""
        try:
            return self.run("cat /proc/sys/kernel/random/boot_id").stdout.strip()
        except LabError:
            return ""

    def get(self):
        """Its Node object."""
        return api().get(f"{NODES}/{self.name}")

    def allocatable(self):
        """Its nvidia.com resources that aren't zero."""
        offered = self.get()["status"].get("allocatable", {})
        return {name: int(count) for name, count in offered.items() if name.startswith("nvidia.com/") and count != "0"}

    def wait_ready(self):
        def ready():
            found = api().items(f"{NODES}?fieldSelector=metadata.name={self.name}")
            return found and is_ready(found[0]) and found[0]["status"]["nodeInfo"]["bootID"] == self.boot_id()

        wait_for(ready, f"{self.name} to be Ready")

    def set_gpus(self, count):
        """How many GPUs the node finds from its next boot on."""
        path = self.root / HARDWARE.lstrip("/")
        write(path, json.dumps({**json.loads(path.read_text()), "gpus": count}))

    def crash_driver(self, times=-1):
        """Make the next starts of the operator's driver container fail: -1 is for good, 0 lifts the fault."""
        write(self.root / DRIVER_CRASHES.lstrip("/"), str(times))

"""Everything that comes from the network, fetched once and kept in the cache."""

import fcntl
import functools
import hashlib
import shutil
import sys

from lab.machine import CACHE, DEBIAN_12, DEBIAN_13, chroot, install_tools, run, say, write

KUBERNETES = ["kubernetes-server==1.34.3", "kubernetes-node==1.34.3", "kubernetes-client==1.34.3", "etcd"]
NODE_PACKAGES = (
    "systemd,systemd-sysv,dbus,openssh-server,sudo,python3,python3-apt,unattended-upgrades,containerd,runc,"
    "containernetworking-plugins,iproute2,kmod,procps,pciutils,python3-grpcio,python3-yaml,busybox-static"
)
# In a process of its own: the library's threads can crash an interpreter that is shutting down.
CONDA_INSTALL = """
import asyncio, os, sys, rattler
async def main(prefix, *specs):
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
asyncio.run(main(*sys.argv[1:]))
os._exit(0)
"""


def cached(name, recipe, build):
    """Return the folder that build(folder) filled. A changed recipe or an interrupted build starts afresh."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    done = folder.with_suffix(".done")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            say(f"fetching {name} (once)")
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            done.touch()
    return folder


def _conda(name, specs):
    return cached(name, specs, lambda folder: run(sys.executable, "-c", CONDA_INSTALL, folder, *specs))


@functools.cache
def binary(name):
    """The path of etcd, kube-apiserver, kubelet, kubectl and so on, or of helm (4) or helm3."""
    if name == "helm3":
        return _conda("helm3", ["kubernetes-helm=3.19"]) / "bin/helm"
    return _conda("kubernetes", [*KUBERNETES, "kubernetes-helm=4.2"]) / "bin" / name


def python(version):
    """The path of an interpreter, such as 3.8, with nothing but the standard library."""
    return _conda(f"python{version.replace('.', '')}", [f"python={version}"]) / "bin/python"


def base_image(suite=DEBIAN_13):
    """A Debian root folder with no NVIDIA package. It is shared: change it only through an overlay."""

    def build(folder):
        install_tools()
        keyring = "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"
        fast = "--dpkgopt=force-unsafe-io"
        run("mmdebstrap", "--variant=apt", keyring, fast, f"--include={NODE_PACKAGES}", suite, folder)
        write(folder / "usr/sbin/policy-rc.d", "#!/bin/sh\n[ -d /run/systemd/system ] || exit 101\n")

    return cached(f"node-image-{suite}", NODE_PACKAGES, build)


DEBIAN_DRIVER = """
sed -i 's/ main$/ main contrib non-free non-free-firmware/' /etc/apt/sources.list
apt-get update
mkdir -p /debs/base/partial /debs/security/partial
# The driver as the base suite has it; the rest as it is today, so that only the driver has updates.
apt-cache dumpavail | awk '/^Package:/ {name=$2} /^Source: nvidia-graphics-drivers( |$)/ {print name}' \
| sort -u >/tmp/names
printf 'Package: %s\\nPin: release l=Debian-Security\\nPin-Priority: -1\\n' "$(xargs </tmp/names)" >/etc/apt/preferences
apt-get install --yes --no-install-recommends -o Dir::Cache::Archives=/debs/base nvidia-driver nvidia-smi libcuda1
rm /etc/apt/preferences
apt-get dist-upgrade --yes --download-only --no-install-recommends -o Dir::Cache::Archives=/debs/security
"""


def debian_image():
    """Debian 12 with its real driver, as root/, and its old and new debs, in base/ and security/."""
    from lab.debs import index

    def build(folder):
        folder.mkdir()
        run("cp", "-a", base_image(DEBIAN_12), folder / "root")
        shutil.copy("/etc/resolv.conf", folder / "root/etc/resolv.conf")
        shutil.copy("/etc/hosts", folder / "root/etc/hosts")
        chroot(folder / "root", DEBIAN_DRIVER)
        for suite in ("base", "security"):
            (folder / "root/debs" / suite).rename(folder / suite)
            index(folder / suite, suite == "security", DEBIAN_12)
        (folder / "root/debs").rmdir()

    return cached("debian-driver", (NODE_PACKAGES, DEBIAN_DRIVER), build)

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Has DKMS build the driver's modules: as a trial on a serving node, and for real on a drained one."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Iterable, Sequence

from ..dkms import DkmsEntry, read_tree
from ..families import DRIVER, classify, uses_dkms
from ..kernel import installed_kernels, next_kernel, running_kernel
from ..locks import LONGEST_STEP
from ..module_files import find_module, module_version
from ..system import System
from ..versions import same_version
from . import detached

# DKMS reads this like a line of every dkms.conf, and so skips every kernel.
_NO_BUILDS = {"DKMS_DIRECTIVE_GPUOPS": "BUILD_EXCLUSIVE_KERNEL=no-kernel"}

# In a mount namespace of its own, so that nothing outlives it. The archives' files lie, read-only, over the host's.
_TRIAL = r"""
kernel=$1 version=$2 work=$3; shift 3
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs -o mode=700 tmpfs "$work"
cd "$work"
mkdir -p dkms root/usr/bin root/usr/lib root/usr/sbin
for top in bin lib sbin; do [ ! -L /$top ] || ln -s usr/$top root/$top; done
[ -e /usr/bin/cc ] || ln -s gcc root/usr/bin/cc
for archive; do
    case $archive in
    *.deb) dpkg-deb --fsys-tarfile "$archive" | tar -xC root --keep-directory-symlink ;;
    *) tar -xzf "$archive" -C root usr/src ;;
    esac
done
for top in ${1:+usr bin lib sbin}; do
    [ -L /$top ] || [ ! -d root/$top ] || mount -t overlay -o "lowerdir=$work/root/$top:/$top" overlay /$top
done
export mok_signing_key="$work/key" mok_certificate="$work/certificate"  # or DKMS may enrol a new key
[ ! -d /var/lib/shim-signed ] || mount -t tmpfs tmpfs /var/lib/shim-signed  # DKMS 2 would, if it saw this
for settings in /usr/src/nvidia*-"$version"/dkms.conf; do
    [ -e "$settings" ] || { echo "DKMS has no source of $version"; exit 1; }
    name=${settings#/usr/src/}
    dkms build "${name%-*}/$version" -k "$kernel" --dkmstree "$work/dkms" >log 2>&1 ||
        { grep -hsim3 'error' dkms/*/*/build/make.log || tail -n 5 log; exit 1; }
done
"""


def holds_source(key: str) -> bool:
    return classify(key) == DRIVER and re.search(r"(?<!-no)-dkms|-kernel-source", key) is not None


def has_headers(system: System, kernel: str) -> bool:
    return system.is_dir(f"/lib/modules/{kernel}/build")


def sources(system: System, version: str) -> list[str]:
    """DKMS's names, such as nvidia-current, for the sources of this driver version."""
    paths = system.glob(f"/usr/src/nvidia*-{version}/dkms.conf")
    return [os.path.basename(os.path.dirname(path)).rpartition("-")[0] for path in paths]


def trial_errors(system: System, version: str, kernel: str, archives: Sequence[str] = ()) -> list[str]:
    """Compile the driver for a kernel without installing anything, and return what went wrong.

    `archives` are debs, or a tar.gz with usr/src, for what the host lacks: source, headers, DKMS or compiler.
    """
    passed = f"/run/gpuops-nvidia-compiles-{version}-{kernel}"  # it takes minutes, and each step of a run asks
    if system.exists(passed):
        return []
    with tempfile.TemporaryDirectory(prefix="gpuops-build-") as work:
        limits = ["timeout", str(LONGEST_STEP), "nice", "-n", "19", "unshare", "--mount"]
        result = system.run([*limits, "sh", "-ec", _TRIAL, "sh", kernel, version, work, *archives], LONGEST_STEP + 10)
    if not result.ok:
        lines = [line.strip()[:300] for line in result.output.splitlines()[-5:] if line.strip()]
        return [f"a trial build of {version} for {kernel} failed", *lines]
    system.write_atomic(passed, "")
    return []


def dpkg_environment(keys: Iterable[str]) -> dict[str, str]:
    """The environment in which these packages install without compiling; `build` must follow.

    Their scripts compile for the running and the newest kernel, whichever will boot, and one error stops dpkg halfway.
    """
    return _NO_BUILDS if uses_dkms(keys) else {}


def build(system: System, version: str, covered: Sequence[str] = (), upcoming: str | None = None) -> None:
    """Install modules for the next, the running and the newest kernel.

    Only the next one must succeed, and not even that if it is `covered` by a module from elsewhere.
    """
    upcoming, names = upcoming or next_kernel(system), sources(system, version)
    kernels = dict.fromkeys((upcoming, running_kernel(system), *installed_kernels(system)[-1:]))
    for kernel in (k for k in kernels if k and has_headers(system, k) and not _is_precompiled(system, k, version)):
        lacking = [name for name in names if DkmsEntry(name, version, kernel, "installed") not in read_tree(system)]
        run = detached.run if kernel == upcoming and kernel not in covered else detached.attempt
        for name in lacking:
            run(system, ["dkms", "install", f"{name}/{version}", "-k", kernel, "--force"])
        if lacking and DkmsEntry(lacking[0], version, kernel, "installed") in read_tree(system):
            detached.attempt(system, ["dkms", "autoinstall", "-k", kernel])  # others that came along, as nvidia-fs


def _is_precompiled(system: System, kernel: str, version: str) -> bool:
    """Whether the kernel has this version from elsewhere. That one may be signed, and DKMS's would hide it."""
    path = find_module(system, kernel)
    return bool(path and "/updates/dkms/" not in path and same_version(module_version(system, path) or "", version))

"""Stand-ins for a series of Ubuntu's kernels, with their metapackages and precompiled NVIDIA modules."""

from dataclasses import replace

from lab import packages
from lab.debs import Deb
from lab.guest.modules import NVIDIA_MODULES, module_file

IMAGE, HEADERS, MODULES = "linux-image-generic", "linux-headers-generic", "linux-modules-nvidia-570-generic"
# As /etc/kernel/postinst.d/dkms and /etc/kernel/header_postinst.d/dkms.
_AUTOINSTALL = "if command -v dkms >/dev/null; then dkms autoinstall -k {}; fi"


def release(abi):
    return f"99.0.0-{abi}-generic"


def series(abi):
    name, version = release(abi), f"99.0.0-{abi}.1"
    image, headers = packages.kernel(name)
    scripts = {
        "postinst": f"{_AUTOINSTALL.format(name)}\n{image.scripts['postinst']}",
        "postrm": f'[ "$1" != purge ] || rm -rf /boot/initrd.img-{name} /lib/modules/{name}',
    }
    return [
        replace(image, version=version, scripts=scripts),
        replace(headers, version=version, scripts={"postinst": _AUTOINSTALL.format(name)}),
        Deb(IMAGE, version, image.name),
        Deb(HEADERS, version, headers.name),
    ]


def precompiled(abi, driver):
    """Each depends on the one version of the driver that it holds."""
    name, version, branch = release(abi), f"99.0.0-{abi}.1", driver.partition(".")[0]
    common = f"nvidia-kernel-common-{branch} (<= {driver}-1), nvidia-kernel-common-{branch} (>= {driver})"
    folder = f"/lib/modules/{name}/kernel/nvidia-{branch}"
    files = {f"{folder}/{module}.ko": module_file(module, driver, name) for module in NVIDIA_MODULES}
    index = dict.fromkeys(("postinst", "postrm"), f"[ ! -e /boot/vmlinuz-{name} ] || depmod {name}")
    own = Deb(f"linux-modules-nvidia-{branch}-{name}", version, f"linux-image-{name}, {common}", files, index)
    return [own, Deb(f"linux-modules-nvidia-{branch}-generic", version, f"{own.name} (= {version}), {common}")]

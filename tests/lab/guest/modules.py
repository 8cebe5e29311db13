"""Kernel modules on disk: their files, DKMS and the initramfs."""

import os
import re
import struct
import subprocess
import tarfile
from pathlib import Path

OSRELEASE = "/proc/sys/kernel/osrelease"
RELEASE = Path(OSRELEASE).read_text().strip()
NVIDIA_MODULES = ("nvidia", "nvidia-uvm", "nvidia-modeset", "nvidia-drm")


def module_file(name, version, release=RELEASE):
    """An ELF file with only a .modinfo section, which is enough for the real modinfo and depmod."""
    fields = {"name": name.replace("-", "_"), "version": version, "license": "NVIDIA" if version else "GPL"}
    info = "".join(f"{key}={value}\0" for key, value in {**fields, "vermagic": f"{release} SMP"}.items() if value)
    names = b"\0.modinfo\0.shstrtab\0"
    start = 64 * 4
    header = struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", 1, 62, 1, 0, 0, 64, 0, 64, 0, 0, 64, 3, 2)
    sections = [(0, 0, 0, 0), (1, 1, start, len(info)), (10, 3, start + len(info), len(names))]
    table = b"".join(struct.pack("<IIQQQQIIQQ", at, kind, 0, 0, *span, 0, 0, 1, 0) for at, kind, *span in sections)
    return header + table + info.encode() + names


def on_disk(release=RELEASE):
    """The version of the NVIDIA module that this kernel would load, or None."""
    for pattern in ("nvidia.ko", "nvidia-current.ko"):
        for path in Path("/lib/modules", release).rglob(pattern):
            return re.search(rb"\0version=([^\0]+)", path.read_bytes())[1].decode()
    return None


def install(version, folder, release=RELEASE, stem="nvidia"):
    target = Path("/lib/modules", release, folder)
    target.mkdir(parents=True, exist_ok=True)
    for name in (name.replace("nvidia", stem) for name in NVIDIA_MODULES):
        (target / f"{name}.ko").write_bytes(module_file(name, version, release))
    subprocess.run(["depmod", release], check=True)


def remove(folder, release=RELEASE):
    for path in Path("/lib/modules", release, folder).glob("nvidia*.ko"):
        path.unlink()
    subprocess.run(["depmod", release], check=True)


def _kernels(arguments):
    if "-k" in arguments and (chosen := arguments[arguments.index("-k") + 1]) != "all":
        return [chosen]
    return [path.name.removeprefix("vmlinuz-") for path in Path("/boot").glob("vmlinuz-*")]


def _is_excluded(release):
    directives = dict(value.split("=") for name, value in os.environ.items() if name.startswith("DKMS_DIRECTIVE"))
    return not re.search(directives.get("BUILD_EXCLUSIVE_KERNEL", ""), release)


def dkms(action, *arguments):
    sources = [path.parent.name.removeprefix("nvidia-") for path in Path("/usr/src").glob("nvidia-*/dkms.conf")]
    for release in _kernels(arguments):
        if action == "remove":
            remove("updates/dkms", release)
        elif action == "status":
            for version in sources:
                built = f", {release}, {os.uname().machine}: installed" if on_disk(release) == version else ": added"
                print(f"nvidia/{version}{built}")
        elif _is_excluded(release):
            print(f"Module build for kernel {release} was skipped: BUILD_EXCLUSIVE doesn't match it.")
            if action == "autoinstall" and sources:  # as DKMS 3.0.10 does
                raise SystemExit("One or more modules failed to install during autoinstall.")
        elif not Path("/lib/modules", release, "build").exists():
            print(f"Module build for kernel {release} was skipped: its headers do not seem to be installed.")
        elif action in ("install", "autoinstall") and sources:
            install(max(sources), "updates/dkms", release)


def modprobe_files():
    return [path for folder in ("/etc", "/usr/lib") for path in Path(folder).glob("modprobe.d/*.conf") if path.exists()]


def update_initramfs(*arguments):
    for release in _kernels(arguments):
        print(f"update-initramfs: Generating /boot/initrd.img-{release}")
        with tarfile.open(f"/boot/initrd.img-{release}", "w", dereference=True) as archive:
            for path in modprobe_files():
                archive.add(path)


def initramfs_settings():
    with tarfile.open(f"/boot/initrd.img-{RELEASE}") as archive:
        return "\n".join(archive.extractfile(member).read().decode() for member in archive)

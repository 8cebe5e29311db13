# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The driver: what is loaded, which library programs get, and how it came onto the host."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Sequence

from . import families
from .dpkg import Package
from .system import System
from .versions import DRIVER_VERSION, driver_version, upstream_version, version_key

OPERATOR_ROOT = "/run/nvidia/driver"

# 64-bit folders only: the i386 library may lag without harm.
_LIBRARY_FOLDERS = (
    "/usr/lib/*64*-linux-gnu",
    "/usr/lib/*64*-linux-gnu/nvidia/*",
    "/usr/lib64",
    "/usr/lib",
)
_WATCHED_MODULES = ("nvidia", "nouveau", "nova", "nvgpu", "gdrdrv", "ib_umad", "mlx5_core")
# Of two files with one name, modprobe reads the one in the later of these folders.
_MODPROBE_FOLDERS = ("/lib/modprobe.d", "/usr/local/lib/modprobe.d", "/run/modprobe.d", "/etc/modprobe.d")
COMMAND_LINE = "/proc/cmdline"
_BLOCKABLE = {
    f"nvidia{debians}{part}": f"nvidia{part}" for debians in ("", "_current", "_current_open") for part in ("", "_uvm")
}
_BOOT_LISTS = {"module_blacklist": "kernel", "modprobe.blacklist": "autoload", "rd.driver.blacklist": "autoload"}
_LOADS = r"modprobe|insmod|nvidia"


@dataclass(frozen=True)
class ModuleBlock:
    module: str
    stops: str  # autoload, modprobe, kernel (any way of loading it), or device (another driver gets the GPU)
    source: str
    line: str


@dataclass(frozen=True)
class LoadedModule:
    version: str | None = None
    type: str | None = None


def parse_proc_version(text: str) -> LoadedModule:
    line = re.search(rf"^NVRM version:(.*?)\s({DRIVER_VERSION})(?:\s|$)", text, re.M)
    if not line:
        return LoadedModule()
    return LoadedModule(line[2], "open" if "Open Kernel Module" in line[1] else "proprietary")


def read_loaded(system: System) -> LoadedModule:
    loaded = parse_proc_version(system.read_value("/proc/driver/nvidia/version") or "")
    return loaded if loaded.version else LoadedModule(system.read_value("/sys/module/nvidia/version"))


def library_path(system: System, prefix: str = "") -> str | None:
    """The NVML that the loader's link names, or else the newest one."""
    folders = (*_LIBRARY_FOLDERS, *(() if prefix else _added_library_folders(system)))
    for name in ("libnvidia-ml.so.1", "libnvidia-ml.so.*"):
        paths = [path for folder in folders for path in system.glob(f"{prefix}{folder}/{name}")]
        versioned = list(filter(_version_of, (system.resolve(path) for path in paths if system.exists(path))))
        if versioned:
            return max(versioned, key=lambda path: version_key(_version_of(path) or ""))
    return None


def library_version(system: System, prefix: str = "") -> str | None:
    return _version_of(library_path(system, prefix) or "")


def _version_of(library: str) -> str | None:
    return driver_version(library.rpartition(".so.")[2])


def _added_library_folders(system: System) -> list[str]:
    """Cloud images keep the driver in a folder such as /usr/local/nvidia/lib64, and tell the loader of it."""
    text = "\n".join(system.read_value(path) or "" for path in system.glob("/etc/ld.so.conf.d/*nvidia*.conf"))
    folders = re.findall(r"^[ \t]*(/\S+)", text, re.M)
    return [folder for folder in folders if not re.search(rf"i386|lib32|^{OPERATOR_ROOT}", folder)]


def install_methods(system: System, packages: Sequence[Package], host_library: str | None) -> list[str]:
    packaged = any(package.installed and families.is_driver_proper(package.name) for package in packages)
    on_jetson = any(package.installed and package.name == "nvidia-l4t-core" for package in packages)
    found = {
        "apt": packaged or on_jetson,
        "runfile": system.exists("/usr/bin/nvidia-uninstall") or bool(host_library and not packaged and not on_jetson),
        "operator": system.exists(f"{OPERATOR_ROOT}/usr/bin/nvidia-smi")
        or library_version(system, OPERATOR_ROOT) is not None,
    }
    return [method for method, present in found.items() if present]


def packaged_module_type(packages: Sequence[Package]) -> str | None:
    """The type that the installed packages would load."""
    names = [
        package.name
        for package in packages
        if package.installed
        and families.is_driver_proper(package.name)
        and ("-dkms" in package.name or families.is_precompiled(package.name))
    ]
    if not names:
        return None
    return "open" if any("-open" in name for name in names) else "proprietary"


def package_version(packages: Sequence[Package], *name_patterns: str) -> str | None:
    """The upstream version of the installed package that matches the earliest pattern."""
    for pattern in name_patterns:
        for package in packages:
            if package.installed and re.fullmatch(pattern, package.name):
                return upstream_version(package.version)
    return None


def modules_loaded(system: System) -> list[str]:
    listed = {line.partition(" ")[0] for line in (system.read_text("/proc/modules") or "").splitlines()}
    # Built-in code has a folder here too, but no initstate.
    listed |= {name for name in system.listdir("/sys/module") if _is_loadable(system, name)}
    if read_loaded(system).version:
        listed.add("nvidia")
    return sorted(name for name in listed if name.startswith(_WATCHED_MODULES))


def _is_loadable(system: System, name: str) -> bool:
    return name.startswith(_WATCHED_MODULES) and system.exists(f"/sys/module/{name}/initstate")


def parse_module_options(text: str) -> dict[str, list[str]]:
    """The options of NVIDIA's modules in modprobe.d's syntax, by their upstream names. A later value wins."""
    options: dict[str, dict[str, str]] = {}
    for name, words in re.findall(r"^[ \t]*options[ \t]+(nvidia[\w-]*)[ \t]+(.*)", text.replace("\\\n", " "), re.M):
        module = re.sub(r"_(current|open|tesla|legacy|\d{3}(xx)?)", "", name.replace("-", "_"))
        for word in re.findall(r'(?:[^\s"]|"[^"]*")+', words):
            if word.startswith("#"):
                break
            options.setdefault(module, {})[word.partition("=")[0]] = word
    return {module: list(words.values()) for module, words in options.items() if module != "nvidiafb"}


def module_options(system: System) -> dict[str, list[str]]:
    return parse_module_options("\n".join(_modprobe_files(system).values()))


def parse_module_blocks(source: str, text: str) -> list[ModuleBlock]:
    """The lines in modprobe.d's syntax that keep one of the driver's modules from loading, or a GPU from it."""
    blocks = []
    for line in text.replace("\\\n", " ").splitlines():
        words = line.partition("#")[0].split()
        if len(words) < 2:
            continue
        verb, name, rest = words[0], words[1].replace("-", "_"), " ".join(words[2:])
        module = _BLOCKABLE.get(name)
        # Debian loads its renamed modules through `install` and `alias`.
        stops = (verb == "alias" and "nvidia" not in rest) or (verb == "install" and not re.search(_LOADS, rest))
        if module and (stops or verb == "blacklist"):
            blocks.append(ModuleBlock(module, "modprobe" if stops else "autoload", source, " ".join(words)))
        elif verb == "options" and name in ("vfio_pci", "pci_stub") and "10de:" in rest.lower():
            blocks.append(ModuleBlock("nvidia", "device", source, " ".join(words)))
    return blocks


def parse_boot_blocks(command_line: str) -> list[ModuleBlock]:
    """The same on the kernel's command line."""
    blocks = []
    for word in command_line.split():
        key, _equals, value = word.replace("-", "_").replace('"', "").partition("=")
        modules = {_BLOCKABLE[name] for name in value.split(",") if name in _BLOCKABLE} if key in _BOOT_LISTS else ()
        blocks += [ModuleBlock(module, _BOOT_LISTS[key], COMMAND_LINE, word) for module in sorted(modules)]
        if key in ("vfio_pci.ids", "pci_stub.ids") and "10de:" in value.lower():
            blocks.append(ModuleBlock("nvidia", "device", COMMAND_LINE, word))
        elif key == "nomodule":
            blocks.append(ModuleBlock("nvidia", "kernel", COMMAND_LINE, word))
    return blocks


def module_blocks(system: System) -> list[ModuleBlock]:
    in_files = [block for path, text in _modprobe_files(system).items() for block in parse_module_blocks(path, text)]
    return [*parse_boot_blocks(system.read_value(COMMAND_LINE) or ""), *in_files]


def _modprobe_files(system: System) -> dict[str, str]:
    """The text of each file that counts, in modprobe's order."""
    files = {path.rpartition("/")[2]: path for at in _MODPROBE_FOLDERS for path in system.glob(f"{at}/*.conf")}
    return {files[name]: system.read_text(files[name]) or "" for name in sorted(files)}

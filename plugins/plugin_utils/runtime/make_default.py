# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""state=present and state=default: the host toolkit's handler, and that as the default."""

from __future__ import annotations

import copy
import posixpath

from ...module_utils._host.runtime import layouts, schema
from ...module_utils._host.runtime.model import HOST, OPERATOR
from . import entries, lines
from .documents import Data, parse, put, render
from .plan import HANDLER, Refusal, Setup, Texts


def usable_handlers(setup: Setup) -> list[str]:
    return [h["name"] for h in setup.runtime["handlers"] if h["owner"] == HOST and h["binary_exists"]]


def plan_default(setup: Setup, toolkit: str | None, as_default: bool = True) -> Texts:
    """`toolkit` is the path of nvidia-container-runtime on the node."""
    runtime = setup.runtime
    _check(setup, toolkit)
    usable = usable_handlers(setup)
    if (runtime["default_handler"] if as_default else HANDLER) in usable:
        return {}
    if runtime["name"] == "containerd" and runtime["distribution"] in layouts.FINDS_RUNTIMES:
        return _rancher(setup) if as_default else {}
    kind = runtime["name"]
    path, text = _target(setup)
    data = parse(kind, text)
    section = schema.section_of(kind, data, runtime["config_version"] or 2)
    handler = section.handlers(data).get(HANDLER)
    if kind == "containerd" and not schema.table(data, ("plugins",)) and "version" not in data:
        data["version"] = next(number for number, known in schema.CONTAINERD.items() if known == section)
    if handler is None or HANDLER not in usable:
        handler = handler or _new_handler(setup, section, data)
        put(handler, section.binary_keys[0], toolkit)
    if kind == "containerd" and schema.uses_systemd_cgroup(handler) != runtime["systemd_cgroup"]:
        put(handler, ("options", "SystemdCgroup"), runtime["systemd_cgroup"])
    if as_default:
        put(data, section.default_path, HANDLER)
    put(data, section.handler_path(HANDLER), handler)
    return {path: render(kind, path, text, data)}


def _check(setup: Setup, toolkit: str | None) -> None:
    operators = [handler["file"] for handler in setup.runtime["handlers"] if handler["owner"] == OPERATOR]
    if setup.runtime["name"] is None:
        raise Refusal("runtime-unsupported", "The node has no container runtime.", [], "Join it to the cluster first.")
    if operators:
        summary = "The GPU Operator's toolkit manages this runtime."
        fix = "Use the operator's device plugin, or roll the node back first."
        raise Refusal("runtime-operator-owned", summary, sorted(set(operators)), fix)
    if toolkit is None:
        summary = "nvidia-container-runtime is not installed, and no pod could start with it as the default."
        raise Refusal("runtime-toolkit-missing", summary, [], "Install the package nvidia-container-toolkit.")
    for source in setup.sources:
        flags = source.kind == "flags" and source.service == setup.runtime["service"]
        if flags and not setup.runtime["default_is_nvidia"]:
            summary = "The runtime gets its handlers on the command line, which conflicts with its config file."
            fix = f"Move --default-runtime and --add-runtime from {source.path} to the config file."
            raise Refusal("runtime-config-unsafe", summary, [source.path], fix)


def _rancher(setup: Setup) -> Texts:
    """k3s and RKE2 define the handler themselves when they find the toolkit."""
    setting = [path for path in setup.paths("rancher") if lines.rancher_default(path, setup.text(path))]
    path = setting[-1] if setting else setup.runtime["settings_path"]
    if path is None:
        summary = f"{setup.runtime['service']} reads its config from no file on the node."
        raise Refusal("runtime-unsupported", summary, [], "Set `default-runtime: nvidia` there, and restart it.")
    if lines.rancher_default(path, setup.text(path)) == HANDLER:
        return {}
    return {path: lines.with_rancher_default(path, setup.text(path), HANDLER)}


def _target(setup: Setup) -> tuple[str, str]:
    """The last file with such settings, since it wins; or a new one."""
    kind, root = setup.runtime["name"], setup.runtime["config_path"]
    if kind == "cri-o":
        setting = [path for path in setup.paths(kind) if schema.CRIO.default(parse(kind, setup.text(path)))]
        path = max([posixpath.join(posixpath.dirname(layouts.CRIO.inputs[0]), "99-nvidia.conf"), *setting])
    elif setup.runtime["distribution"] == "k0s" and root not in setup.paths(kind):
        path = setup.runtime["toolkit_env"]["CONTAINERD_CONFIG"]
    else:
        parsed = {path: parse(kind, setup.text(path)) for path in setup.paths(kind)}
        setting = [path for path, data in parsed.items() if schema.table(data, schema.section_of(kind, data).path[:2])]
        path = setting[-1] if setting else next(iter(parsed), root)
    return path, setup.text(path)


def _new_handler(setup: Setup, section: schema.Section, data: Data) -> Data:
    if section is schema.DOCKER:
        return {}
    if section is schema.CRIO:
        # Packages keep conmon off PATH, and name it for each handler.
        others = (section.handlers(parse("cri-o", setup.text(path))).values() for path in setup.paths("cri-o"))
        monitors = [handler["monitor_path"] for each in others for handler in each if handler.get("monitor_path")]
        return {"runtime_type": "oci"} | ({"monitor_path": monitors[-1]} if monitors else {})
    present = section.handlers(data).get(setup.runtime["default_handler"], {})
    if not section.handlers(data) and setup.runtime["distribution"] == "generic":
        # A table of handlers replaces containerd's built-in one, and RuntimeClasses may name runc.
        options = {"options": {"SystemdCgroup": True}} if setup.runtime["systemd_cgroup"] else {}
        put(data, section.handler_path("runc"), entries.ordinary_copy(section, options))
    is_runc = ".runc." in str(present.get("runtime_type"))
    return entries.ordinary_copy(section, copy.deepcopy(present) if is_runc else {})

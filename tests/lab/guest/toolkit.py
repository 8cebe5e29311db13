"""The operator's toolkit container, and nvidia-ctk on the host."""

import copy
import json
import os
import re
import shutil
import signal
import subprocess
import tomllib
from pathlib import Path

from . import GPU_STATE, cdi, get, put, runtime_script, smi
from .pod import HOST, enabled

CRI = "io.containerd.grpc.v1.cri"
CONFIG = "/etc/containerd/config.toml"
DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"
INSTALLED = "/usr/local/nvidia/toolkit"


def _toml(table, path=()):
    """Like the real toolkit, this keeps the values of a file and loses its comments and layout."""

    def quote(key):
        return key if re.fullmatch(r"[\w-]+", key) else json.dumps(key)

    text = f"\n[{'.'.join(map(quote, path))}]\n" if path else ""
    text += "".join(f"{quote(key)} = {json.dumps(item)}\n" for key, item in table.items() if not isinstance(item, dict))
    return text + "".join(_toml(item, (*path, key)) for key, item in table.items() if isinstance(item, dict))


def _section(config):
    return config.setdefault("plugins", {}).setdefault(CRI, {}).setdefault("containerd", {})


def _add_handlers(config, names, binary, default):
    runtimes = _section(config).setdefault("runtimes", {})
    runc = runtimes.setdefault("runc", {"runtime_type": "io.containerd.runc.v2"})
    for name in names:
        runtimes[name] = {**runc, "options": {**runc.get("options", {}), "BinaryName": binary}}
    if default:
        _section(config)["default_runtime_name"] = names[0]
    return config


def _restart_containerd():
    for pid in subprocess.run(["pidof", "containerd"], capture_output=True, text=True).stdout.split():
        os.kill(int(pid), signal.SIGHUP)


def _install():
    root = os.environ["NVIDIA_DRIVER_ROOT"]
    script = runtime_script(root, os.environ.get("NVIDIA_CONTAINER_RUNTIME_MODE", "auto"), needs_module=True)
    shutil.rmtree(HOST + INSTALLED, ignore_errors=True)
    for name, text in {"nvidia-container-runtime": script, "nvidia-cdi-hook": "#!/bin/sh\n"}.items():
        put(f"{HOST}{INSTALLED}/{name}", text)
    if enabled("CDI_ENABLED"):
        state, root = json.loads(get(f"{HOST}{GPU_STATE}/state.json")), root.rstrip("/")
        library = subprocess.check_output(["chroot", HOST, "realpath", f"{root}{smi.SONAME}"], text=True).strip()
        edits, every = cdi.driver_edits(root, library, HOST), {"all": cdi.devices(state)["all"]}
        cdi.write_spec(cdi.MANAGEMENT, every, edits, f"{INSTALLED}/nvidia-cdi-hook", f"{HOST}/run/cdi")


def container(*_):
    names = [os.environ.get("CONTAINERD_RUNTIME_CLASS", "nvidia"), "nvidia-cdi", "nvidia-legacy"]
    _install()
    main = tomllib.loads(get(HOST + CONFIG))
    default = enabled("NVIDIA_RUNTIME_SET_AS_DEFAULT", os.environ.get("CONTAINERD_SET_AS_DEFAULT", "true"))
    changed = _add_handlers(copy.deepcopy(main), names, f"{INSTALLED}/nvidia-container-runtime", default)
    if enabled("CDI_ENABLED"):
        changed["plugins"][CRI]["enable_cdi"] = True  # containerd 1.6 ignores it
    if os.environ["IMAGE_TAG"].startswith("v1.17"):
        put(HOST + CONFIG, _toml(changed))
    else:  # containerd 1 lets an import replace a plugin's whole section, so the drop-in repeats it
        put(HOST + DROP_IN, _toml({"version": 2, "plugins": {CRI: changed["plugins"][CRI]}}))
        imports = sorted({*main.get("imports", []), "/etc/containerd/conf.d/*.toml"})
        put(HOST + CONFIG, _toml({**main, "imports": imports}))
    try:
        _restart_containerd()
        print("Waiting for signal")
        signal.pause()
    finally:
        Path(HOST + DROP_IN).unlink(missing_ok=True)
        main = tomllib.loads(get(HOST + CONFIG))
        for name in names:  # also those that the administrator wrote
            _section(main).get("runtimes", {}).pop(name, None)
        if _section(main).get("default_runtime_name") in names:
            del _section(main)["default_runtime_name"]
        put(HOST + CONFIG, _toml(main))
        _restart_containerd()


def ctk(version, *arguments):
    if arguments[:2] == ("runtime", "configure"):
        default = any(word.endswith("set-as-default") for word in arguments)
        config = _add_handlers(tomllib.loads(get(CONFIG)), ["nvidia"], "/usr/bin/nvidia-container-runtime", default)
        return put(CONFIG, _toml(config))
    if "--version" in arguments:
        return print(f"NVIDIA Container Toolkit CLI version {version}")
    return "this stand-in knows only --version and runtime configure"

"""The device plugin, which registers with the real kubelet, and its config manager."""

import contextlib
import os
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import yaml

from . import LIBRARIES, cdi, get, put, read_state, smi
from .pod import NODE, enabled

SOCKETS = "/var/lib/kubelet/device-plugins"
STRATEGIES = os.environ.get("DEVICE_LIST_STRATEGY", "envvar").split(",")


def _field(number, value):
    """Encode a protobuf string or message; the plugin's API needs no other type."""
    data = value.encode() if isinstance(value, str) else value
    size, length = len(data), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


def _values(data):
    """Decode a message that has one repeated field."""
    while data:
        size, shift, at = 0, 0, 1
        while data[at] & 128:
            size, shift, at = size | (data[at] & 127) << shift, shift + 7, at + 1
        end = at + 1 + (size | data[at] << shift)
        yield data[at + 1 : end]
        data = data[end:]


def settings(text):
    """The MIG strategy, the kind of sharing and its settings. The environment beats the config file."""
    config = yaml.safe_load(text) or {}
    strategy = os.environ.get("MIG_STRATEGY") or config.get("flags", {}).get("migStrategy", "none")
    return strategy, *next(iter(config.get("sharing", {}).items()), ("none", {}))


def resources(state, text):
    """Map each resource name to its device IDs."""
    strategy, _, sharing = settings(text)
    found = {}
    for gpu in state["gpus"]:
        if gpu["mig"] is None or strategy == "none":
            found.setdefault("nvidia.com/gpu", []).append(gpu["uuid"])
            continue
        for profile, name in smi.slices(gpu):
            found.setdefault(f"nvidia.com/mig-{profile}" if strategy == "mixed" else "nvidia.com/gpu", []).append(name)
    for shared in sharing.get("resources", []):
        if devices := found.pop(shared["name"], None):
            name = shared["name"] + (".shared" if sharing.get("renameByDefault") else "")
            found[name] = [f"{device}::{replica}" for device in devices for replica in range(shared["replicas"])]
    return found


def _write_cdi_spec(state):
    root = os.environ.get("NVIDIA_DRIVER_ROOT", "/").rstrip("/")
    library = f"{root}{LIBRARIES}/libnvidia-ml.so.{state['version']}"
    if not os.path.exists(f"/host{library}"):
        library = library.replace(LIBRARIES, f"{LIBRARIES}/nvidia/current")  # Debian's place
    named = {name: edits for name, edits in cdi.devices(state).items() if "-" in name}
    hook = os.environ.get("NVIDIA_CDI_HOOK_PATH", "/usr/bin/nvidia-cdi-hook")
    cdi.write_spec(cdi.PLUGIN, named, cdi.driver_edits(root, library, "/host"), hook)


def _pair(number, key, value):
    return _field(number, _field(1, key) + _field(2, value))


def _answer(devices):
    """Under CDI it holds names and nothing else, so a runtime without CDI gives the container no GPU."""
    names = [f"{cdi.PLUGIN}={device}" for device in devices]
    parts = {
        "envvar": _pair(1, "NVIDIA_VISIBLE_DEVICES", ",".join(devices)),
        "cdi-annotations": _pair(4, f"cdi.k8s.io/nvidia-device-plugin_{uuid.uuid4()}", ",".join(names)),
        "cdi-cri": b"".join(_field(5, _field(1, name)) for name in names),
    }
    return b"".join(parts[strategy] for strategy in STRATEGIES)


def _allocate(request, _context):
    asked = (sorted({device.decode().split("::")[0] for device in _values(ids)}) for ids in _values(request))
    return b"".join(_field(1, _answer(devices)) for devices in asked)


def _unlink(path):
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


@contextlib.contextmanager
def _serving(resource, devices):
    import grpc

    def list_and_watch(_request, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        yield b"".join(_field(1, _field(1, device) + _field(2, "Healthy")) for device in devices)
        ended.wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(_allocate),
    }
    socket = f"nvidia-{resource.split('/')[1]}.sock"
    _unlink(f"{SOCKETS}/{socket}")
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix://{SOCKETS}/{socket}")
    server.start()
    try:
        with grpc.insecure_channel(f"unix://{SOCKETS}/kubelet.sock", [("grpc.default_authority", "localhost")]) as to:
            request = _field(1, "v1beta1") + _field(2, socket) + _field(3, resource)
            to.unary_unary("/v1beta1.Registration/Register")(request, timeout=30, wait_for_ready=True)
        print(f"Registered device plugin for '{resource}' with Kubelet")
        yield
    finally:
        server.stop(0).wait()
        _unlink(f"{SOCKETS}/{socket}")


def _inputs():
    try:
        kubelet = os.stat(f"{SOCKETS}/kubelet.sock").st_ctime_ns
    except FileNotFoundError:
        kubelet = None
    return read_state(), get(os.environ.get("CONFIG_FILE", "")), kubelet


def _fault(text):
    strategy, _, sharing = settings(text)
    if any(
        not isinstance(shared["replicas"], int) or shared["replicas"] < 2 for shared in sharing.get("resources", ())
    ):
        return "number of replicas must be >= 2"
    return None if strategy in ("none", "single", "mixed") else f"unknown MIG strategy: {strategy}"


def main(*arguments):
    try:
        smi.initialise()
    except smi.NvmlError:
        print("Incompatible strategy detected auto")
        if enabled("FAIL_ON_INIT_ERROR", "true") and "--fail-on-init-error=false" not in arguments:
            return "error starting plugins: invalid device discovery strategy"
        print("No devices found. Waiting indefinitely.")
        signal.pause()
    while True:
        inputs = state, config, kubelet = _inputs()
        if fault := _fault(config):
            return f"error starting plugins: {fault}"
        if state["version"] and any(strategy.startswith("cdi") for strategy in STRATEGIES):
            _write_cdi_spec(state)
        with contextlib.ExitStack() as stack:
            for resource, devices in resources(state, config).items() if kubelet else ():
                stack.enter_context(_serving(resource, devices))
            while _inputs() == inputs:
                time.sleep(0.5)


def config_manager():
    from .kube import NODES, Api

    api, folder = Api(), os.environ["CONFIG_FILE_SRCDIR"]
    names = [name for name in os.listdir(folder) if not name.startswith(".")]
    fallbacks = {"named": "default" if "default" in names else "", "single": names[0] if len(names) == 1 else ""}
    allowed = os.environ.get("FALLBACK_STRATEGIES", "empty").split(",")
    default = os.environ.get("DEFAULT_CONFIG") or next(filter(None, map(fallbacks.get, allowed)), "")
    while True:
        with contextlib.suppress(OSError):  # the API server may be away
            name = api.get(f"{NODES}/{NODE}")["metadata"]["labels"].get("nvidia.com/device-plugin.config", default)
            if name not in names and (name or "empty" not in allowed):
                return f"specified config {name} does not exist"
            put(os.environ["CONFIG_FILE_DST"], get(f"{folder}/{name}") if name else "version: v1\n")
            if enabled("ONESHOT"):
                return 0
        time.sleep(5)

"""What the programs in the stand-in images share."""

import os
import signal
import subprocess
import sys
import threading
import time

VALIDATIONS = "/run/nvidia/validations"
DRIVER_ROOT = "/run/nvidia/driver"
NODE = os.environ.get("NODE_NAME")
HOST = "/proc/1/root"  # for privileged pods that share the node's PID namespace


def start(module, function, *arguments):
    """Run a program. As PID 1 it would ignore SIGTERM without a handler."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    sys.stdout.reconfigure(line_buffering=True)
    return getattr(__import__(f"guest.{module}", fromlist=[function]), function)(*arguments)


def enabled(name, default="false"):
    return os.environ.get(name, default).lower() == "true"


def host_driver_works():
    return subprocess.run(["chroot", "/host", "/usr/bin/nvidia-smi"], capture_output=True).returncode == 0


def wait_until(condition, pause=0.3):
    while not (value := condition()):
        time.sleep(pause)
    return value


def serve_health(*ports):
    """Answer the probes of NVIDIA's own manifests."""
    import socket

    def answer(server):
        while True:
            with server.accept()[0] as client:
                client.recv(4096)
                client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")

    for port in ports:
        threading.Thread(target=answer, args=[socket.create_server(("", port))], daemon=True).start()


def idle(*_):
    serve_health(8080, 8081, 9400)
    signal.pause()

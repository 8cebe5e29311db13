"""A real etcd and API server on loopback, with no controller and no node: a test writes the objects itself."""

import contextlib
import json
import secrets
import socket
import subprocess
from pathlib import Path

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.access import Access
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.api import Api
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ApiServer:
    """`admin` may do anything. `nobody` has no rights until a test grants some."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.url = f"https://127.0.0.1:{_free_port()}"
        self.ca_cert = str(self.folder / "server.crt")
        self.tokens = {"admin": secrets.token_hex(16), "nobody": secrets.token_hex(16)}
        self.kubeconfig = str(self.folder / "kubeconfig")
        self._etcd_url = f"http://127.0.0.1:{_free_port()}"
        self._processes = {}

    def access(self, user="admin"):
        return Access(host=self.url, api_key=self.tokens[user], ca_cert=self.ca_cert)

    def api(self, user="admin", retry_seconds=10):
        return Api(self.access(user), retry_seconds)

    def start(self):
        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-keyout",
            "server.key",
            "-out",
            "server.crt",
        ]
        names = ["-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", "req", "-x509", *key, *names], cwd=self.folder, check=True, capture_output=True)
        users = f"{self.tokens['admin']},admin,admin,system:masters\n{self.tokens['nobody']},nobody,nobody\n"
        (self.folder / "tokens.csv").write_text(users)
        config = {
            "clusters": [{"name": "it", "cluster": {"server": self.url, "certificate-authority": self.ca_cert}}],
            "users": [{"name": "it", "user": {"token": self.tokens["admin"]}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        Path(self.kubeconfig).write_text(json.dumps({"apiVersion": "v1", "current-context": "it", **config}))
        urls = {f"{kind}-client-urls": self._etcd_url for kind in ("listen", "advertise")}
        peers = {"listen-peer-urls": f"http://127.0.0.1:{_free_port()}"}
        self._spawn("etcd", {"data-dir": "etcd", "unsafe-no-fsync": "true", **urls, **peers})
        self.resume()

    def resume(self):
        flags = {
            "etcd-servers": self._etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.url.rpartition(":")[2],
            "service-cluster-ip-range": "10.96.0.0/24",
            "endpoint-reconciler-type": "none",
            "tls-cert-file": "server.crt",
            "tls-private-key-file": "server.key",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": "server.crt",
            "service-account-signing-key-file": "server.key",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            "allow-privileged": "true",
        }
        self._spawn("kube-apiserver", flags)
        lab.wait_for(self._serves, "the API server")

    def pause(self):
        self._end("kube-apiserver")

    def stop(self):
        for name in list(self._processes):
            self._end(name)

    def _serves(self):
        with contextlib.suppress(ClusterError):
            api = self.api(retry_seconds=0)
            return api.text("/readyz") and api.find("/api/v1/namespaces/default")
        return False

    def _spawn(self, name, flags):
        with (self.folder / f"{name}.log").open("a") as log:
            command = [lab.binary(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            self._processes[name] = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def _end(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

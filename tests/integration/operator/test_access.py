"""Our client and the real Helm reach the same server as the same user, whatever the settings' sources."""

import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.access import Access
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.api import Api
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.helm import Helm

# Each call gives a new token, which has expired already.
EXEC = """
import json, pathlib
calls = pathlib.Path("calls")
calls.write_text(calls.read_text() + "x" if calls.exists() else "x")
status = {"token": f"exec-{len(calls.read_text())}", "expirationTimestamp": "2001-01-01T00:00:00Z"}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""
USERS = {
    "token": {"token": "of-the-file"},
    "token-file": {"tokenFile": "token"},
    "certificate": {"client-certificate": "tls.crt", "client-key": "tls.key"},
    "password": {"username": "me", "password": "a:b"},
    "sudo": {"token": "of-the-file", "as": "root", "as-groups": ["admins", "gpu"]},
    "exec": {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-c", EXEC],
            "interactiveMode": "Never",
        }
    },
}


class Recorder(BaseHTTPRequestHandler):
    def do_GET(self):
        who = [
            self.headers["Authorization"],
            "certificate" if self.connection.getpeercert() else None,
            self.headers["Impersonate-User"],
            *self.headers.get_all("Impersonate-Group", ()),
        ]
        self.server.seen.append((self.server.name, *filter(None, who)))
        body = json.dumps({"kind": "SecretList", "apiVersion": "v1"} if "secrets" in self.path else {}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Two servers that note who calls, and a kubeconfig with a context for each user at the first."""
    folder, seen, started = tmp_path_factory.mktemp("access"), [], {}
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt"
    command = f"openssl req -x509 {key} -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "tls.crt")
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    tls.verify_mode = ssl.CERT_OPTIONAL
    for name in ("first", "second"):
        server = started[name] = ThreadingHTTPServer(("127.0.0.1", 0), Recorder)
        server.socket, server.name, server.seen = tls.wrap_socket(server.socket, server_side=True), name, seen
        threading.Thread(target=server.serve_forever, daemon=True).start()
    addresses = {name: f"127.0.0.1:{server.server_port}" for name, server in started.items()}
    clusters = {name: {"server": f"https://{at}", "certificate-authority": "tls.crt"} for name, at in addresses.items()}
    contexts = {name: {"cluster": "first", "user": name} for name in USERS}
    contexts["second"] = {"cluster": "second", "user": "token"}
    config = {
        f"{kind}s": [{"name": name, kind: entry} for name, entry in entries.items()]
        for kind, entries in (("cluster", clusters), ("context", contexts), ("user", USERS))
    }
    for name, current in (("config", "token"), ("other-config", "second")):
        (folder / name).write_text(json.dumps({"apiVersion": "v1", "current-context": current, **config}))
    (folder / "token").write_text("of-the-token-file")
    yield folder, addresses, seen
    for server in started.values():
        server.shutdown()
        server.server_close()


@pytest.fixture(params=[pytest.param("helm3", marks=pytest.mark.slow), "helm"])
def callers(request, servers, monkeypatch, tmp_path):
    """Who called which server: in two requests of ours, and in those of Helm."""
    folder, addresses, seen = servers
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", "config")

    def call(options, environ):
        environ = {name: value.format(**addresses) for name, value in environ.items()}
        for name, value in environ.items():
            monkeypatch.setenv(name, value)
        seen.clear()
        api = Api(Access.from_options(options, environ, str(tmp_path)), retry_seconds=0)
        api.get("/version")
        api.get("/version")
        Helm(api, str(lab.binary(request.param))).run("list")
        assert len(seen) > 2
        return list(seen)

    return call


SECOND = {"K8S_AUTH_HOST": "https://{second}"}
KEY = {"K8S_AUTH_API_KEY": "given"}
CA = {"K8S_AUTH_SSL_CA_CERT": "tls.crt"}
AWX_WITHOUT_CA = {**SECOND, **KEY, "K8S_AUTH_VERIFY_SSL": "False"}
OF_THE_FILE, GIVEN = "Bearer of-the-file", "Bearer given"
HELMS_OWN = {"HELM_KUBECONTEXT": "second", "HELM_KUBETOKEN": "helms", "HELM_KUBEASUSER": "x", "HELM_DRIVER": "memory"}
MIXES = {
    "a kubeconfig": ({}, {}, ("first", OF_THE_FILE)),
    "a context": ({}, {"K8S_AUTH_CONTEXT": "second"}, ("second", OF_THE_FILE)),
    "several kubeconfigs": ({}, {"KUBECONFIG": "missing:other-config:config"}, ("second", OF_THE_FILE)),
    "a certificate": ({"context": "certificate"}, {}, ("first", "certificate")),
    "a password": ({"context": "password"}, {}, ("first", "Basic bWU6YTpi")),
    "impersonation": ({"context": "sudo"}, {}, ("first", OF_THE_FILE, "root", "admins", "gpu")),
    "a host over a kubeconfig": ({}, SECOND, ("second", OF_THE_FILE)),
    "a token over a token file": ({"context": "token-file"}, KEY, ("first", GIVEN)),
    "a token over a certificate": ({"context": "certificate"}, KEY, ("first", GIVEN)),
    "host and token": ({}, {**SECOND, **KEY, **CA}, ("second", GIVEN)),
    "host and token beside a context": ({"context": "token"}, {**SECOND, **KEY, **CA}, ("second", GIVEN)),
    "a host without a scheme": ({}, {"K8S_AUTH_HOST": "{second}", **KEY, **CA}, ("second", GIVEN)),
    "no verification": ({"waive": ["server-unverified"]}, AWX_WITHOUT_CA, ("second", GIVEN)),
    "a named kubeconfig": ({"kubeconfig": "config"}, {**SECOND, **KEY}, ("first", OF_THE_FILE)),
    "Helm's own variables": ({}, {**HELMS_OWN, "HELM_KUBEAPISERVER": "https://{second}"}, ("first", OF_THE_FILE)),
}


@pytest.mark.parametrize("mix", MIXES)
def test_one_server_and_one_user(callers, mix):
    options, environ, expected = MIXES[mix]
    assert set(callers(options, environ)) == {expected}


def test_a_token_is_renewed_for_both_and_the_server_stays(callers):
    seen = callers({"context": "exec"}, SECOND)
    assert {server for server, _ in seen} == {"second"}
    first, second, of_helm = (int(token.removeprefix("Bearer exec-")) for _, token in seen[:3])
    assert first < second < of_helm


def test_no_token_goes_to_a_server_that_awx_has_left_unverified(callers, servers):
    with pytest.raises(ClusterError, match="only with server-unverified in gpu_waive"):
        callers({}, AWX_WITHOUT_CA)
    assert servers[2] == []

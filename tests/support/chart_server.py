"""One chart on loopback, both as a Helm repository and in an OCI registry."""

import contextlib
import hashlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _files(archive, name, version):
    metadata = {"apiVersion": "v2", "name": name, "version": version}
    config = json.dumps(metadata).encode()

    def blob(kind, content):
        return {"mediaType": f"application/vnd.cncf.helm.{kind}", "digest": _digest(content), "size": len(content)}

    parts = {"config": blob("config.v1+json", config), "layers": [blob("chart.content.v1.tar+gzip", archive)]}
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts}).encode()
    index = {"apiVersion": "v1", "entries": {name: [{**metadata, "urls": [f"{name}-{version}.tgz"]}]}}
    return {
        "/index.yaml": json.dumps(index).encode(),
        f"/{name}-{version}.tgz": archive,
        "/v2/": b"{}",
        f"/v2/{name}/tags/list": json.dumps({"name": name, "tags": [version]}).encode(),
        **{f"/v2/{name}/manifests/{reference}": manifest for reference in (version, _digest(manifest))},
        **{f"/v2/{name}/blobs/{_digest(content)}": content for content in (config, archive)},
    }


@contextlib.contextmanager
def serving(archive, name, version, certificate, key):
    """Gives the server's address and port."""
    files = _files(archive, name, version)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Type", MANIFEST if "/manifests/" in self.path else "application/octet-stream")
            self.send_header("Content-Length", len(content))
            self.send_header("Docker-Content-Digest", _digest(content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

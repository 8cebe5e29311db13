"""The lab's image registry (pulls only) and apt repositories, on the hub's address."""

import shutil
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from lab.images import MEDIA, REGISTRY
from lab.machine import HUB_ADDRESS, STATE


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory=STATE / "apt")

    def send_head(self):
        url = urlsplit(self.path)
        if not url.path.startswith("/v2/"):
            return super().send_head()
        name, kind, reference = url.path.removeprefix("/v2/").rsplit("/", 2)
        tag = REGISTRY / "tags" / parse_qs(url.query).get("ns", [""])[0] / f"{name}:{reference}"
        blob = REGISTRY / "blobs" / (tag.read_text() if tag.is_file() else reference)
        if not blob.is_file():
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", f"{MEDIA}.manifest.v1+json" if kind == "manifests" else "binary/octet-stream")
        self.send_header("Content-Length", str(blob.stat().st_size))
        self.send_header("Docker-Content-Digest", blob.name)
        self.end_headers()
        return blob.open("rb")

    def copyfile(self, source, target):
        shutil.copyfileobj(source, target, 1 << 20)


if __name__ == "__main__":
    ThreadingHTTPServer((HUB_ADDRESS, 5000), Handler).serve_forever()

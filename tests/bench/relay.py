"""Counts the traffic to an API server from outside the client: plain HTTP on loopback in, TLS out."""

import json
import re
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

REQUEST_LINE = re.compile(rb"(?:GET|POST|PUT|PATCH|DELETE) /\S* HTTP/1\.1\r\n")


class Relay(socketserver.ThreadingTCPServer):
    """In a `with` block, a client that is given `kubeconfig` goes through it."""

    daemon_threads = True

    def __init__(self, api_server):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._upstream = urlsplit(api_server.url)
        self._tls = ssl.create_default_context(cafile=api_server.ca_cert)
        self._sent, self._received = [], []
        config = json.loads(Path(api_server.kubeconfig).read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_address[1]}"}
        self.kubeconfig = api_server.folder / "kubeconfig-relay"
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def requests(self):
        return [line.decode().rpartition(" ")[0] for sent in self._sent for line in REQUEST_LINE.findall(sent)]

    @property
    def bytes(self):
        """In both directions, with the headers."""
        return sum(map(len, self._sent)) + sum(self._received)

    def finish_request(self, client, _address):
        sent = bytearray()
        self._sent.append(sent)
        connection = socket.create_connection((self._upstream.hostname, self._upstream.port))
        with self._tls.wrap_socket(connection, server_hostname=self._upstream.hostname) as server, suppress(OSError):
            self._pass_on(client, server, sent)

    def _pass_on(self, client, server, sent):
        while True:
            ready = [server] if server.pending() else select.select([client, server], [], [])[0]
            source, sink = (server, client) if server in ready else (client, server)
            source.setblocking(False)
            try:
                data = source.recv(65536)
            except ssl.SSLWantReadError:  # a record without data, or half of one
                continue
            finally:
                source.setblocking(True)
            if not data:
                return
            if source is client:
                sent += data
            else:
                self._received.append(len(data))
            sink.sendall(data)

"""A small client for the API server, shared by the lab, its controller and its pods."""

import http.client
import json
import ssl
from pathlib import Path

NODES = "/api/v1/nodes"


class ApiError(OSError):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    """The folder holds the files `address`, `token` and `ca.crt`."""

    def __init__(self, folder="/opt/lab/access"):
        self.address = Path(folder, "address").read_text()
        self.token = Path(folder, "token").read_text()
        self.tls = ssl.create_default_context(cafile=Path(folder, "ca.crt"))

    def open(self, method, path, body=None, timeout=20):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind, "User-Agent": "gpu-operator"}
        connection = http.client.HTTPSConnection(self.address, context=self.tls, timeout=timeout)
        connection.request(method, path, body and json.dumps(body), {**headers, "Connection": "close"})
        response = connection.getresponse()
        if response.status >= 400:
            raise ApiError(response.status, response.read().decode())
        return response

    def call(self, method, path, body=None):
        with self.open(method, path, body) as response:
            return json.load(response)

    def get(self, path):
        return self.call("GET", path)

    def items(self, path):
        return self.get(path)["items"]

    def patch(self, path, body):
        return self.call("PATCH", path, body)

    def label(self, node, labels):
        """A value of None removes the label."""
        return self.patch(f"{NODES}/{node}", {"metadata": {"labels": labels}})


def is_ready(item):
    """Whether a pod or a Node is Ready, and not on its way out."""
    conditions = {condition["type"]: condition["status"] for condition in item["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in item["metadata"]

"""A copy of the objects that the controller reads, kept current by watches."""

import http.client
import json
import threading
import time

from lab.control_plane import api
from lab.guest.kube import NODES, ApiError

POLICIES = "/apis/nvidia.com/v1/clusterpolicies"
DRIVERS = "/apis/nvidia.com/v1alpha1/nvidiadrivers"
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"


class Watched:
    def __init__(self, path, changed):
        self._path, self._changed, self._items = path, changed, {}
        self._listed = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def items(self):
        self._listed.wait()
        return [item for _, item in sorted(self._items.copy().items())]

    def _follow(self):
        while True:
            try:
                self._list_and_watch(api(), self._path + ("&" if "?" in self._path else "?"))
            except (OSError, http.client.HTTPException, ValueError):
                time.sleep(1)

    def _list_and_watch(self, client, query):
        def key(item):
            return item["metadata"]["name"], item["metadata"]["uid"]

        listing = client.get(self._path)
        self._items = {key(item): item for item in listing["items"]}
        self._listed.set()
        self._changed.set()
        watch = f"{query}watch=1&resourceVersion={listing['metadata']['resourceVersion']}"
        for event in map(json.loads, client.open("GET", watch, timeout=None)):
            if event["type"] == "ERROR":
                raise ApiError(410, event["object"])
            if event["type"] == "DELETED":
                self._items.pop(key(event["object"]), None)
            else:
                self._items[key(event["object"])] = event["object"]
            self._changed.set()


class Cluster:
    def __init__(self, namespace, version):
        self.api, self.namespace, self.version = api(), namespace, version
        self.changed = threading.Event()
        self.daemon_set_path = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
        self.nodes = Watched(NODES, self.changed).items
        self.policies = Watched(POLICIES, self.changed).items
        self.drivers = Watched(DRIVERS, self.changed).items
        self.runtime_classes = Watched(RUNTIME_CLASSES, self.changed).items
        self.daemon_sets = Watched(self.daemon_set_path, self.changed).items
        self.pods = Watched(f"/api/v1/namespaces/{namespace}/pods", self.changed).items

    def update_node(self, node, labels=None, annotations=None, **spec):
        """Patch what differs, unless the Node has changed since it was read. None removes a key."""
        metadata = node["metadata"]
        current = {"labels": metadata["labels"], "annotations": metadata.get("annotations", {})}
        wanted = {"labels": labels or {}, "annotations": annotations or {}}
        if spec or any(current[part].get(key) != value for part in wanted for key, value in wanted[part].items()):
            patch = {"metadata": {**wanted, "resourceVersion": metadata["resourceVersion"]}, "spec": spec}
            node.update(self.api.patch(f"{NODES}/{metadata['name']}", patch))

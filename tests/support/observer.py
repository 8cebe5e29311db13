"""Watches the API server during a run. It shares no code with the product, and knows none of its labels."""

import http.client
import json
import threading
import time
from collections import defaultdict

PLUGIN_CONTAINERS = {"nvidia-device-plugin", "nvidia-device-plugin-ctr"}


def resources_of(node):
    offered = node["status"].get("allocatable", {})
    return {name: int(count) for name, count in offered.items() if name.startswith("nvidia.com/") and count != "0"}


class Observer:
    """Sees every change to a Node or a Pod, in a `with` block."""

    def __init__(self, lab, coming=()):
        """`coming` are the resources that a node may offer in place of its first ones."""
        self._api, self._coming = lab.api, coming
        self._lock = threading.Lock()
        self._stopped = False
        self._watches = []
        self._nodes, self._plugins = {}, {}
        self.before = {}  # each node's resources, when it first had any
        self.most_out = set()  # the largest set of nodes without schedulable GPUs
        self.cordoned_together = set()  # each set of nodes that were cordoned at one moment
        self.doubled = set()  # nodes that had two plugins
        self.open_without_gpus = set()  # nodes that were uncordoned without their resources
        self.plugin_starts = defaultdict(set)  # node -> each start of a standalone plugin's container
        self.disturbed = set()  # nodes that lost their plugin while they were not cordoned
        self.ever_out, self.ever_cordoned = set(), set()

    def __enter__(self):
        for path, see in (("/api/v1/nodes", self._see_node), ("/api/v1/pods", self._see_pod)):
            version = self._list(path, see)
            self._watches.append(threading.Thread(target=self._watch, args=(path, see, version), daemon=True))
            self._watches[-1].start()
        return self

    def __exit__(self, *_):
        time.sleep(0.5)
        with self._lock:
            alive, self._stopped = all(watch.is_alive() for watch in self._watches), True
        assert alive, "a watch of the observer died, so it may have missed something"

    @property
    def after(self):
        return {name: resources_of(node) for name, node in self._nodes.items() if name in self.before}

    def assert_safe(self, limit=1):
        assert len(self.most_out) <= limit, f"out at once: {self.most_out}"
        assert not self.doubled, f"two device plugins on {self.doubled}"
        assert not self.open_without_gpus, f"schedulable without their GPUs: {self.open_without_gpus}"
        assert not self.disturbed, f"the plugin was stopped on a serving node: {self.disturbed}"

    def _list(self, path, see):
        listed = self._api.get(path)
        with self._lock:
            if path.endswith("pods"):
                alive = {pod["metadata"]["uid"] for pod in listed["items"]}
                self._plugins = {uid: plugin for uid, plugin in self._plugins.items() if uid in alive}
            for item in listed["items"]:
                see("ADDED", item)
        return listed["metadata"]["resourceVersion"]

    def _watch(self, path, see, version):
        while not self._stopped:
            try:
                version = version or self._list(path, see)
                for line in self._api.open("GET", f"{path}?watch=true&timeoutSeconds=5&resourceVersion={version}"):
                    event = json.loads(line)
                    version = event["object"]["metadata"].get("resourceVersion")
                    with self._lock:
                        if self._stopped or event["type"] == "ERROR":
                            break
                        see(event["type"], event["object"])
            except (OSError, http.client.HTTPException):  # some tests stop the API server
                version = None
                time.sleep(0.5)

    def _see_node(self, _change, node):
        name = node["metadata"]["name"]
        self._nodes[name] = node
        if resources_of(node):
            self.before.setdefault(name, resources_of(node))
        if (
            name in self.before
            and resources_of(node) not in (self.before[name], *self._coming)
            and not self._cordoned(name)
        ):
            self.open_without_gpus.add(name)
        out = {name for name in self.before if self._cordoned(name) or not self._serves(name)}
        self.ever_out |= out
        self.ever_cordoned |= {name} if self._cordoned(name) else set()
        self.cordoned_together.add(frozenset(filter(self._cordoned, self._nodes)))
        self.most_out = max(self.most_out, out, key=len)

    def _cordoned(self, name):
        return self._nodes[name]["spec"].get("unschedulable", False)

    def _serves(self, name):
        conditions = self._nodes[name]["status"].get("conditions", ())
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
        return ready and bool(resources_of(self._nodes[name]))

    def _see_pod(self, change, pod):
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        statuses = [s for s in pod["status"].get("containerStatuses", ()) if s["name"] in PLUGIN_CONTAINERS]
        if not statuses:
            return
        running = change != "DELETED" and "running" in statuses[0]["state"]
        if uid in self._plugins and not running and node in self.before and not self._cordoned(node):
            self.disturbed.add(node)
        self._plugins.pop(uid, None)
        if running:
            if node in self._plugins.values():
                self.doubled.add(node)
            self._plugins[uid] = node
            if statuses[0]["name"].endswith("-ctr"):
                self.plugin_starts[node].add((uid, statuses[0]["restartCount"]))

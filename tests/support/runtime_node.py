"""A node as a folder of files, on which container_runtime's two halves run as they do across a connection."""

import json

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime import read_runtime, steps
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import System
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.runtime.task import Options, converge

TOOLKIT = "/usr/bin/nvidia-container-runtime"


class Node:
    def __init__(self, root, files):
        self.root = root
        self.system = System(root=str(root))
        self.write({TOOLKIT: "#!/bin/sh\n", **files})
        self.path(TOOLKIT).chmod(0o755)

    def path(self, path):
        return self.root / path.lstrip("/")

    def write(self, files):
        for path, text in files.items():
            self.path(path).parent.mkdir(parents=True, exist_ok=True)
            self.path(path).write_bytes(text.encode(errors="surrogateescape"))

    def files(self):
        found = {f"/{path.relative_to(self.root)}": path for path in self.root.rglob("*") if path.is_file()}
        return {
            name: path.read_bytes().decode(errors="surrogateescape")
            for name, path in found.items()
            if name != TOOLKIT and not name.startswith("/run/gpuops-nvidia/")
        }

    def facts(self):
        return read_runtime(self.system)

    def save(self):
        files = self.files()
        return {path: files[path] for path in self.facts().config_files}

    def step(self, request, check=False):
        return json.loads(json.dumps(steps.run(self.system, json.loads(json.dumps(request)), check)))

    def run(self, state, check=False, **options):
        return converge(Options(state, **options), lambda request: self.step(request, check), check)


def problem_ids(result):
    return [problem["id"] for problem in result["problems"]]

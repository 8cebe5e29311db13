"""An Ansible connection that gives one host's recorded answers for every host, each under its own name."""

import base64
import re
from pathlib import Path

from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: replayed
short_description: Answer modules from files
options:
  folder:
    description: Has a file for each module, or for each step of container_runtime_step.
    vars: [{name: replayed_folder}]
  host:
    description: The name that replaces THE-HOST in an answer.
    vars: [{name: inventory_hostname}]
  pipelining:
    description: Modules arrive on standard input.
    type: bool
    default: true
"""


class Connection(ConnectionBase):
    transport = "replayed"
    has_pipelining = always_pipeline_modules = True

    def _connect(self):
        return self

    def exec_command(self, cmd, in_data=None, sudoable=True):
        name = re.search(rb"\nmodule_fqn='[\w.]*\.(\w+)'", in_data)[1]
        if name == b"container_runtime_step":
            request = base64.b64decode(re.search(rb'"request": "([^"]+)"', in_data)[1])
            name = re.search(rb'"step": "(\w+)"', request)[1]
        answer = Path(self.get_option("folder"), name.decode()).read_text()
        return 0, answer.replace("THE-HOST", self.get_option("host")).encode(), b""

    def put_file(self, in_path, out_path):
        raise NotImplementedError

    def fetch_file(self, in_path, out_path):
        raise NotImplementedError

    def close(self):
        pass

"""An Ansible connection to a simulated host. Modules run in the worker, on the host's folder."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.connection import ConnectionBase

sys.path.insert(0, str(Path(__file__).parents[2]))

from support.simulated_host import SimulatedHost
from support.simulated_modules import run_module

DOCUMENTATION = """
name: simulated
short_description: Reach a simulated host
options:
  folder:
    description: The host's folder.
    vars: [{name: simulated_folder}]
  pipelining:
    description: Modules arrive on standard input.
    type: bool
    default: true
"""


class Connection(ConnectionBase):
    transport = "simulated"
    has_pipelining = always_pipeline_modules = True

    def _connect(self):
        return self

    def exec_command(self, cmd, in_data=None, sudoable=True):
        host = SimulatedHost(self.get_option("folder"))
        if host.state.unreachable:
            raise AnsibleConnectionFailure("No route to host")
        if in_data:
            fields = {key: ast.literal_eval(text) for key, text in _FIELD.findall(in_data.decode())}
            arguments = json.loads(fields["params"])["ANSIBLE_MODULE_ARGS"]
            environment = dict(re.findall(r"(GPUOPS_\w+)=(\w+)", cmd))
            return 0, json.dumps(run_module(host, fields["module_fqn"], arguments, environment)).encode(), b""
        if "/proc/sys/kernel/random/boot_id" not in cmd:
            return 127, b"", f"A simulated host can't run: {cmd}".encode()
        # host_reboot's own script, on the host's files, with a systemctl that only says what it was asked.
        script = re.sub(r"(?=/(proc|run|var)/)", str(host.folder), cmd).replace("systemctl", "echo systemctl")
        # A reboot doesn't freeze with its controller. Playbook.let_host_steps_end wakes whoever has this file open.
        with host.folder.with_suffix(".lock").open("w") as step:
            done = subprocess.run(script, shell=True, capture_output=True, check=False, pass_fds=[step.fileno()])
            if b"systemctl reboot" in done.stdout:
                host.reboot()
        return done.returncode, done.stdout, done.stderr

    def put_file(self, in_path, out_path):
        raise NotImplementedError

    def fetch_file(self, in_path, out_path):
        raise NotImplementedError

    def reset(self):
        pass

    def close(self):
        pass


_FIELD = re.compile(r"^(module_fqn|params)=(.*),$", re.MULTILINE)

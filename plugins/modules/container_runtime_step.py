# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: container_runtime_step
short_description: The node's part of container_runtime (internal)
version_added: 0.1.0
description:
  - Reads or writes the runtime's files for M(gpuops.nvidia.container_runtime). Use that module instead.
  - Its interface may change in any release, and its result holds whole config files with their passwords.
author: gpuops.nvidia contributors (!UNKNOWN)
attributes:
  check_mode:
    description: Has the runtime read copies of the new files, and changes nothing.
    support: full
  diff_mode:
    description: The diff comes from M(gpuops.nvidia.container_runtime).
    support: none
options:
  request:
    description: The step and its data, as JSON in base64.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Use the public module, which calls this one
  gpuops.nvidia.container_runtime:
    state: absent
"""

RETURN = r"""
reply:
  description: What the step found or did.
  returned: success
  type: dict
"""

import base64
import json

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.runtime import steps
from ..module_utils._host.system import HostError, System
from ..module_utils._host.turn import own_turn


def main() -> None:
    module = AnsibleModule({"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True)
    try:
        request = json.loads(base64.b64decode(module.params["request"]))
        with own_turn(system := System(module)):
            reply = steps.run(system, request, module.check_mode)
    except (HostError, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=False, reply=reply)


if __name__ == "__main__":
    main()

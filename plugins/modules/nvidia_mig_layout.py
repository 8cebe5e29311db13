# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Recreates a node's MIG instances."""

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_mig_layout
short_description: Split GPUs into the MIG instances that they had before a reboot
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Uses the host's C(nvidia-smi). It destroys nothing, and leaves a GPU that has instances as it is.
  - The instances last until the next reboot.
options:
  layout:
    description: For each GPU, in the order of C(nvidia-smi), a list of MIG profiles. An empty one leaves the GPU alone.
    type: list
    elements: list
    required: true
attributes:
  check_mode:
    description: Returns the commands without running them.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Split the first of four GPUs
  gpuops.nvidia.nvidia_mig_layout:
    layout:
      - [3g.40gb, 1g.10gb, 1g.10gb]
      - []
      - []
      - []
"""

RETURN = r"""
commands:
  description: The commands that were run.
  returned: success
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.mig import restore_layout
from ..module_utils._host.system import HostError, System
from ..module_utils._host.turn import own_turn


def main() -> None:
    arguments = {"layout": {"type": "list", "elements": "list", "required": True}}
    module = AnsibleModule(argument_spec=arguments, supports_check_mode=True)
    try:
        with own_turn(system := System(module)):
            commands = restore_layout(system, module.params["layout"], module.check_mode)
    except HostError as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=bool(commands), commands=commands)


if __name__ == "__main__":
    main()

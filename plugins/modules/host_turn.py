# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Hands a host to a turn."""

from __future__ import annotations

DOCUMENTATION = r"""
module: host_turn
short_description: Say which turn may change a host
version_added: 1.0.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - A step of the playbooks. A task with another token in the environment variable E(GPUOPS_NVIDIA_TURN) can no longer
    purge, restore, change packages or the runtime, or reboot.
attributes:
  check_mode:
    description: Does nothing.
    support: full
  diff_mode:
    description: There is nothing to compare.
    support: none
options:
  previous:
    description: What the host must have now, as the fact C(turn) gave it. Otherwise the task fails.
    type: str
    required: true
  turn:
    description: The new token.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Read the host
  gpuops.nvidia.nvidia_driver_facts:
  become: true

- name: Take the host over from earlier runs
  gpuops.nvidia.host_turn:
    previous: "{{ ansible_facts.nvidia_driver.turn }}"
    turn: 5f0c2d
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.system import HostError, System
from ..module_utils._host.turn import replace_token


def main() -> None:
    arguments = {name: {"type": "str", "required": True} for name in ("previous", "turn")}
    module = AnsibleModule(argument_spec=arguments, supports_check_mode=True)
    try:
        if not module.check_mode:
            replace_token(System(module), module.params["previous"], module.params["turn"])
    except (HostError, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()

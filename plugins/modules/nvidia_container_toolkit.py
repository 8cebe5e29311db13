# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_container_toolkit
short_description: Install the NVIDIA Container Toolkit with apt
version_added: 0.1.0
description:
  - Refuses a transaction that would remove other packages or change the driver.
  - Leaves the container runtime's settings to M(gpuops.nvidia.container_runtime).
  - dpkg runs detached from the connection. The node needs no python3-apt.
author: gpuops.nvidia contributors (!UNKNOWN)
options:
  state:
    description: V(downloaded) refreshes apt's lists and fetches the packages, which is safe on a node that serves.
    type: str
    choices: [downloaded, present]
    default: present
  version:
    description: Such as V(1.17.8). Without it, an installed toolkit stays, and otherwise the newest is chosen.
    type: str
    default: ""
  oldest:
    description: Without O(version), a toolkit older than this is upgraded.
    type: str
    default: 1.7.0
  lock_timeout:
    description: Seconds to wait for apt's lock.
    type: int
    default: 600
attributes:
  check_mode:
    description: Goes by apt's lists as they are, and returns RV(problems) instead of failing.
    support: full
  diff_mode:
    description: Lists the packages.
    support: full
notes:
  - The packages' scripts may reload systemd, which can cut running containers off from their GPUs. Drain first.
"""

EXAMPLES = r"""
- name: Install the toolkit
  gpuops.nvidia.nvidia_container_toolkit:
    version: 1.17.8
"""

RETURN = r"""
packages:
  description: What was installed, or would be, as C(NAME=VERSION).
  returned: success
  type: list
  elements: str
needed:
  description: Whether the host lacked a fitting toolkit.
  returned: success
  type: bool
offered:
  description: Whether a fitting toolkit is installed or in apt's lists.
  returned: success
  type: bool
problems:
  description: Reasons to refuse, each with C(id), C(summary), C(evidence) and C(fix).
  returned: success
  type: list
  elements: dict
"""

from dataclasses import asdict

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.system import HostError, System
from ..module_utils._host.toolkit import provide, rehearse
from ..module_utils._host.turn import own_turn


def main() -> None:
    arguments = {
        "state": {"type": "str", "choices": ["downloaded", "present"], "default": "present"},
        "version": {"type": "str", "default": ""},
        "oldest": {"type": "str", "default": "1.7.0"},
        "lock_timeout": {"type": "int", "default": 600},
    }
    module = AnsibleModule(argument_spec=arguments, supports_check_mode=True)
    given = module.params
    target = (System(module), given["version"], given["oldest"])
    try:
        if module.check_mode:
            result = rehearse(*target)
        else:
            with own_turn(target[0]):
                result = provide(*target, given["state"] == "downloaded", given["lock_timeout"])
    except (HostError, OSError) as error:
        module.fail_json(msg=str(error))
    result["needed"] = result["changed"]
    result["problems"] = [asdict(problem) for problem in result["problems"]]
    module.exit_json(**result, diff={"before": "", "after": "".join(f"{name}\n" for name in result["packages"])})


if __name__ == "__main__":
    main()

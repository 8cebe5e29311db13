# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver_purge
short_description: Remove the host's NVIDIA driver, Fabric Manager and container toolkit
version_added: 1.0.0
description:
  - Stops NVIDIA's daemons, blocks nouveau and nova, purges the packages or the runfile, and rebuilds the initramfs.
  - apt gets exact names and simulates the removal first. Kernels, the CUDA toolkit and orphans stay.
  - dpkg runs detached from the connection. Whatever interrupts a run, the next one finishes it.
  - The module neither resets the container runtime nor reboots. The role P(gpuops.nvidia.host_driver_purge#role) does.
author: gpuops.nvidia contributors (!UNKNOWN)
extends_documentation_fragment: [gpuops.nvidia.host_driver, gpuops.nvidia.host_driver.components]
options:
  operation:
    description:
      - V(purge) removes, or fails with all reasons not to.
      - V(rehearse) changes nothing, and returns in RV(problems) what stands against saving a snapshot and purging.
        It is for a node that still serves, so it ignores O(boot_id), O(require_drained) and O(require_runtime_reset).
      - V(verify) fails if any package, module, library or C(nvidia-smi) is left, or if a driver that stays has not
        come back. Use it after the reboot.
    type: str
    choices: [purge, rehearse, verify]
    default: purge
  release_holds:
    description: Whether packages on hold may be removed.
    type: bool
    default: false
  require_drained:
    description: Refuse while any process but NVIDIA's daemons holds a GPU open.
    type: bool
    default: true
  allow_host_processes:
    description: Whether O(require_drained) passes over processes outside Kubernetes, and minds only pods.
    type: bool
    default: false
  require_runtime_reset:
    description: Refuse while the container runtime's default is a program of the toolkit.
    type: bool
    default: true
  verify_timeout:
    description: Seconds that V(verify) gives a driver that stays, and its Fabric Manager, to come up.
    type: int
    default: 120
seealso:
  - module: gpuops.nvidia.nvidia_driver_snapshot
  - module: gpuops.nvidia.container_runtime
"""

EXAMPLES = r"""
- name: See which packages would go
  gpuops.nvidia.nvidia_driver_purge:
    require_drained: false
    require_runtime_reset: false
  check_mode: true
  register: purge

- name: Take the toolkit out of the container runtime first
  gpuops.nvidia.container_runtime:
    state: absent

- name: Remove the toolkit only, even if it is on hold
  gpuops.nvidia.nvidia_driver_purge:
    components: [toolkit]
    release_holds: true

- name: Remove driver and Fabric Manager too
  gpuops.nvidia.nvidia_driver_purge:
"""

RETURN = r"""
packages:
  description: The names of the packages that were removed, or would be.
  returned: unless O(operation=verify)
  type: list
  elements: str
  sample: [libnvidia-compute-550, nvidia-driver-550]
runfile:
  description: The version of the runfile install that was removed, or would be, or null.
  returned: unless O(operation=verify)
  type: str
left_alone:
  description: Packages that stay because nothing is known of them but that their name has C(nvidia) in it.
  returned: unless O(operation=verify)
  type: list
  elements: str
reset_runtime:
  description: Whether the container runtime is to be reset before this purge.
  returned: unless O(operation=verify)
  type: bool
resumed:
  description: Whether earlier work on the driver was cut off, so that the host is no longer whole.
  returned: O(operation=purge)
  type: bool
marked_manual:
  description: Packages marked as manually installed, since what pulled them in goes.
  returned: O(operation=purge)
  type: list
  elements: str
reboot_required:
  description:
    - Whether the host has yet to reboot, for this run or an earlier one.
    - Also true where only the toolkit goes, since containers that its runtime started can't be stopped without it.
  returned: O(operation=purge)
  type: bool
boot_id:
  description: The host's boot ID.
  returned: O(operation=purge)
  type: str
problems:
  description: Reasons to refuse, each with C(id), C(summary), C(evidence) and C(fix).
  returned: on a refusal, and for O(operation=rehearse)
  type: list
  elements: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.change.adapter import COMPONENTS, SHARED_ARGUMENTS, respond
from ..module_utils._host.change.guards import Preconditions
from ..module_utils._host.change.proof import prove_purged
from ..module_utils._host.change.removal import Options
from ..module_utils._host.purge.run import purge
from ..module_utils._host.snapshot.save import rehearse
from ..module_utils._host.system import System


def operate(module: AnsibleModule, system: System, options: Options) -> dict[str, Any]:
    given = module.params
    if given["operation"] == "rehearse":
        return rehearse(system, options)
    if given["operation"] == "verify":
        if not module.check_mode:  # in which the purge before it has removed nothing
            prove_purged(system, options.components, given["verify_timeout"])
        return {"changed": False}
    required = Preconditions(
        given["boot_id"], given["require_drained"], given["require_runtime_reset"], given["allow_host_processes"]
    )
    return purge(system, options, required, module.check_mode)


def main() -> None:
    arguments = {
        **SHARED_ARGUMENTS,
        "components": COMPONENTS,
        "operation": {"type": "str", "choices": ["purge", "rehearse", "verify"], "default": "purge"},
        "release_holds": {"type": "bool", "default": False},
        "require_drained": {"type": "bool", "default": True},
        "allow_host_processes": {"type": "bool", "default": False},
        "require_runtime_reset": {"type": "bool", "default": True},
        "verify_timeout": {"type": "int", "default": 120},
    }
    respond(AnsibleModule(argument_spec=arguments, supports_check_mode=True), operate)


if __name__ == "__main__":
    main()

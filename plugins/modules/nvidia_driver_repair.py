# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver_repair
short_description: Bring the host's NVIDIA driver to a version, or rebuild its module
version_added: 1.0.0
description:
  - With O(version), moves the driver's packages and Fabric Manager there in one apt transaction, simulated first.
    Their marks and enabled services carry over. It uses apt's lists as they are, and doesn't update them.
  - Otherwise has DKMS build the module for the kernel that boots next, if that one lacks a matching module.
  - Either way, a module that DKMS builds is first compiled as a trial, which installs nothing and can take minutes.
  - Then rebuilds the initramfs. The reboot is left to the role P(gpuops.nvidia.host_driver_purge#role).
author: gpuops.nvidia contributors (!UNKNOWN)
extends_documentation_fragment: gpuops.nvidia.host_driver
options:
  operation:
    description:
      - V(repair) acts, or fails with all reasons not to.
      - V(rehearse) changes nothing, and returns those reasons in RV(problems). It is for a node that still serves.
      - V(download) puts the packages of O(version) into apt's cache. It is for such a node, too.
      - V(verify) fails unless the driver is loaded and works. Use it after the reboot.
    type: str
    choices: [repair, rehearse, download, verify]
    default: repair
  version:
    description: The full version to move to, as a quoted string.
    type: str
  install_as:
    description:
      - With O(version), a host that has no driver gets a headless one with this kind of kernel module. V(any) prefers
        the proprietary one. Without this option, such a host is refused.
      - Fabric Manager comes along on NVSwitch machines, and headers for DKMS. nouveau and nova are blocked.
      - Under Secure Boot it takes the precompiled modules, unless DKMS's key is enrolled.
      - V(download) then updates apt's lists, and does the trial build.
    type: str
    choices: [any, open, proprietary]
  release_holds:
    description: Whether packages on hold may be moved. Their successors are put on hold.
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
  verify_timeout:
    description: Seconds that V(verify) gives the driver and Fabric Manager to come up.
    type: int
    default: 120
"""

EXAMPLES = r"""
- name: Move driver and Fabric Manager
  gpuops.nvidia.nvidia_driver_repair:
    version: "580.105.08"

- name: Give the next kernel a module
  gpuops.nvidia.nvidia_driver_repair:
"""

RETURN = r"""
install:
  description: The packages that were installed, or would be.
  returned: unless O(operation=verify)
  type: list
  elements: str
  sample: [nvidia-driver-580=580.105.08-0ubuntu1]
remove:
  description: The packages that they replace.
  returned: unless O(operation=verify)
  type: list
  elements: str
reboot_required:
  description: Whether the host has yet to reboot, for this run or an earlier one.
  returned: unless O(operation=verify)
  type: bool
boot_id:
  description: The host's boot ID.
  returned: unless O(operation=verify)
  type: str
problems:
  description: Reasons to refuse, each with C(id), C(summary), C(evidence) and C(fix).
  returned: on a refusal, and for O(operation=rehearse)
  type: list
  elements: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.change.adapter import SHARED_ARGUMENTS, respond
from ..module_utils._host.change.guards import Preconditions
from ..module_utils._host.change.removal import Options
from ..module_utils._host.repair.run import download, prove_repaired, rehearse_repair, repair
from ..module_utils._host.system import System


def operate(module: AnsibleModule, system: System, options: Options) -> dict[str, Any]:
    given = module.params
    version = given["version"] or None
    if given["operation"] == "rehearse":
        return rehearse_repair(system, version, options)
    if given["operation"] == "download":
        return {"changed": False} if module.check_mode else download(system, version, options)
    if given["operation"] == "verify":
        if not module.check_mode:  # in which the repair before it has changed nothing
            prove_repaired(system, version, given["verify_timeout"])
        return {"changed": False}
    required = Preconditions(
        given["boot_id"], given["require_drained"], allow_host_processes=given["allow_host_processes"]
    )
    return repair(system, version, options, required, module.check_mode)


def main() -> None:
    arguments = {
        **SHARED_ARGUMENTS,
        "operation": {"type": "str", "choices": ["repair", "rehearse", "download", "verify"], "default": "repair"},
        "version": {"type": "str"},
        "install_as": {"type": "str", "choices": ["any", "open", "proprietary"]},
        "release_holds": {"type": "bool", "default": False},
        "require_drained": {"type": "bool", "default": True},
        "allow_host_processes": {"type": "bool", "default": False},
        "verify_timeout": {"type": "int", "default": 120},
    }
    respond(AnsibleModule(argument_spec=arguments, supports_check_mode=True), operate)


if __name__ == "__main__":
    main()

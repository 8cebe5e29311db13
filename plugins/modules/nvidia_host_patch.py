# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_host_patch
short_description: Upgrade a GPU host's packages, with a kernel that the NVIDIA driver works on
version_added: 1.0.0
description:
  - Kernel, headers, precompiled modules, driver and Fabric Manager move in one apt transaction with the other updates.
  - Packages that are on hold or in your own blacklist for unattended-upgrades stay, as do the kubelet and the container
    runtime. A kernel that would get no module stays away.
  - With GRUB, a new kernel is booted once, and becomes the default with V(confirm).
  - The role P(gpuops.nvidia.host_patch#role) takes the steps in their order, and reboots.
author: gpuops.nvidia contributors (!UNKNOWN)
extends_documentation_fragment: gpuops.nvidia.host_driver
options:
  operation:
    description: The step. In check mode, V(install) plans as V(rehearse) does, and the others do nothing.
    type: str
    required: true
    choices:
      rehearse: Changes nothing. It plans from a fresh copy of apt's lists, and returns the refusals in RV(problems).
      download: For a node that serves. Refreshes the lists, downloads, compiles the module as a trial, and saves the
        kernel, driver and toolkit packages that will be replaced. First it verifies and confirms an earlier
        patch that lacks only that.
      install: Installs, and fails unless the kernel that will boot has a module that matches the libraries.
      verify: Fails unless that kernel runs and the host's driver, if it has one, works.
      confirm: Makes the running kernel the default, and deletes the saved packages.
      revert: Before V(confirm), takes kernel, driver and toolkit back. It needs no mirror.
  scope:
    description: V(security) takes what the security suites offer, and what that needs. V(reboot) takes no package.
    type: str
    choices: [security, all, reboot]
    default: security
  packages:
    description: Exact names of packages that get their newest version, unless they are held or the scope is V(reboot).
    type: list
    elements: str
    default: []
  version:
    description: The full version that the host's driver is to have. Without it, the driver stays within its branch.
    type: str
  kernel:
    description: Fail if the host would get another kernel than this one.
    type: str
  allow_stale_lists:
    description: Go on although a source of apt gives no answer.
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
- name: See what a patch would do
  gpuops.nvidia.nvidia_host_patch:
    operation: rehearse
"""

RETURN = r"""
patch:
  description:
    - The plan, with C(changes), C(kept), C(kernel_before), C(kernel), C(driver_before), C(driver) and C(reboot).
    - C(withheld) says why the kernel's or the driver's update stays away, unless that follows from your own holds.
  returned: for O(operation=rehearse), O(operation=download) and O(operation=install)
  type: dict
unfinished:
  description: What is left of an earlier patch, if anything. One of V(install), V(revert) and V(confirm).
  returned: for O(operation=rehearse)
  type: str
reboot_required:
  description: Whether the host has yet to reboot.
  returned: for O(operation=install) and O(operation=revert)
  type: bool
boot_id:
  description: The host's boot ID.
  returned: unless O(operation=confirm)
  type: str
kernel:
  description: The kernel that runs.
  returned: for O(operation=verify)
  type: str
driver:
  description: The version of the host's own driver, or null.
  returned: for O(operation=verify)
  type: str
go_back:
  description: True if the new kernel wasn't booted, so that V(revert) costs nothing.
  returned: when O(operation=install) fails
  type: bool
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
from ..module_utils._host.patch.model import SCOPES, Request
from ..module_utils._host.patch.run import check, confirm, confirm_earlier, download, install, rehearse, revert, verify
from ..module_utils._host.system import System


def operate(module: AnsibleModule, system: System, options: Options) -> dict[str, Any]:
    given, operation = module.params, module.params["operation"]
    request = Request(given["scope"], tuple(name.strip() for name in given["packages"]), given["version"] or "")
    if operation == "rehearse":
        return rehearse(system, request, options)
    if module.check_mode:
        idle = {"changed": False, "reboot_required": False}
        return check(system, request, options, given["allow_stale_lists"]) if operation == "install" else idle
    if operation == "download":
        confirmed = confirm_earlier(system, given["verify_timeout"])
        return {**download(system, request, options, given["kernel"], given["allow_stale_lists"]), "changed": confirmed}
    if operation == "install":
        required = Preconditions(
            given["boot_id"], given["require_drained"], allow_host_processes=given["allow_host_processes"]
        )
        return install(system, request, options, given["kernel"], required)
    if operation == "verify":
        return verify(system, given["verify_timeout"])
    return confirm(system) if operation == "confirm" else revert(system, options)


def main() -> None:
    steps = ["rehearse", "download", "install", "verify", "confirm", "revert"]
    arguments = {
        **SHARED_ARGUMENTS,
        "operation": {"type": "str", "choices": steps, "required": True},
        "scope": {"type": "str", "choices": list(SCOPES), "default": "security"},
        "packages": {"type": "list", "elements": "str", "default": []},
        "version": {"type": "str"},
        "kernel": {"type": "str"},
        "allow_stale_lists": {"type": "bool", "default": False},
        "require_drained": {"type": "bool", "default": True},
        "allow_host_processes": {"type": "bool", "default": False},
        "verify_timeout": {"type": "int", "default": 120},
    }
    respond(AnsibleModule(argument_spec=arguments, supports_check_mode=True), operate)


if __name__ == "__main__":
    main()

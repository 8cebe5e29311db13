# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver_snapshot
short_description: Save the host's NVIDIA driver, and restore it without a network
version_added: 1.0.0
description:
  - Keeps in C(/var/lib/gpuops-nvidia/snapshot) all that M(gpuops.nvidia.nvidia_driver_purge) would take, with
    checksums. That is the exact debs or the runfile's files, dependencies, apt's marks and the configuration.
  - A package that no repository offers any more is repacked from its installed files.
  - Saving and restoring are refused if the kernel that boots next would get no module. If it has none yet, DKMS
    compiles one as a trial, which installs nothing and can take minutes.
  - Until a snapshot with a driver is discarded, unattended-upgrades installs no kernel that it may not fit.
  - Saving restarts and reloads nothing. Restoring leaves the container runtime's files and the reboot to the role
    P(gpuops.nvidia.host_driver_purge#role).
author: gpuops.nvidia contributors (!UNKNOWN)
extends_documentation_fragment: [gpuops.nvidia.host_driver, gpuops.nvidia.host_driver.components]
options:
  operation:
    description:
      - V(save) takes a snapshot of O(components), unless there is one.
      - V(rehearse_restore) changes nothing, and returns in RV(problems) what stands against a restore.
      - V(restore) returns the host to the snapshot, from any point of a purge or restore, and keeps the snapshot.
      - V(verify) fails unless the saved driver is loaded and works. Use it after the reboot.
      - V(discard) deletes the snapshot, and lifts its pause of kernel upgrades. If the snapshot is lost or damaged, it
        also gives up a restore that was cut off.
    type: str
    choices: [save, rehearse_restore, restore, verify, discard]
    default: save
  refresh:
    description: Whether V(save) may replace an existing snapshot, if the host has a whole driver and differs from it.
    type: bool
    default: false
  pause_kernel_upgrades:
    description:
      - Whether V(save) pauses unattended kernel upgrades. If not, save again with O(refresh) before the purge.
    type: bool
    default: true
  verify_timeout:
    description: Seconds that V(verify) gives the driver and Fabric Manager to come up.
    type: int
    default: 120
"""

EXAMPLES = r"""
- name: Secure a way back
  gpuops.nvidia.nvidia_driver_snapshot:

- name: Put the packages back
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: restore

- name: Give up the way back, and let kernel upgrades resume
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: discard
"""

RETURN = r"""
snapshot:
  description: Its C(format), C(created), C(driver_version), C(size) in bytes and C(kernel_upgrades_paused).
  returned: O(operation=save)
  type: dict
components:
  description: What the snapshot holds.
  returned: for O(operation=rehearse_restore), if it can be read
  type: list
  elements: str
exists:
  description: Whether the host has a snapshot.
  returned: O(operation=rehearse_restore)
  type: bool
packages:
  description: The names of the packages that were installed, or would be.
  returned: O(operation=restore) or O(operation=rehearse_restore)
  type: list
  elements: str
saved_dir:
  description: The folder with the saved configuration, for M(gpuops.nvidia.container_runtime).
  returned: O(operation=restore)
  type: str
reboot_required:
  description: Whether the host has yet to reboot, for this run or an earlier one.
  returned: O(operation=restore)
  type: bool
boot_id:
  description: The host's boot ID.
  returned: O(operation=restore)
  type: str
problems:
  description: Reasons to refuse, each with C(id), C(summary), C(evidence) and C(fix).
  returned: on a refusal, and for O(operation=rehearse_restore)
  type: list
  elements: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.change.adapter import COMPONENTS, SHARED_ARGUMENTS, respond
from ..module_utils._host.change.removal import Options
from ..module_utils._host.snapshot.restore import prove_restored, rehearse_restore, restore
from ..module_utils._host.snapshot.save import discard, save
from ..module_utils._host.system import System


def operate(module: AnsibleModule, system: System, options: Options) -> dict[str, Any]:
    given = module.params
    if given["operation"] == "save":
        return save(system, options, given["refresh"], module.check_mode, given["pause_kernel_upgrades"])
    if given["operation"] == "rehearse_restore":
        return rehearse_restore(system, options)
    if given["operation"] == "restore":
        return restore(system, options, given["boot_id"], module.check_mode)
    if given["operation"] == "discard":
        return discard(system, module.check_mode)
    if not module.check_mode:  # in which the restore before it has installed nothing
        prove_restored(system, given["verify_timeout"])
    return {"changed": False}


def main() -> None:
    operations = ["save", "rehearse_restore", "restore", "verify", "discard"]
    arguments = {
        **SHARED_ARGUMENTS,
        "components": COMPONENTS,
        "operation": {"type": "str", "choices": operations, "default": "save"},
        "refresh": {"type": "bool", "default": False},
        "pause_kernel_upgrades": {"type": "bool", "default": True},
        "verify_timeout": {"type": "int", "default": 120},
    }
    respond(AnsibleModule(argument_spec=arguments, supports_check_mode=True), operate)


if __name__ == "__main__":
    main()

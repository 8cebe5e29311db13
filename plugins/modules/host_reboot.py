# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: host_reboot
short_description: Reboot a host once, and continue the moment it is back
version_added: 1.0.0
description:
  - Unlike M(ansible.builtin.reboot), this reboots only while the host still has a given boot ID, asks twice a second
    whether it is back, and always reports a lost host as a failure that C(rescue) catches.
  - It first waits, for up to ten minutes, while apt or dpkg is at work.
author: gpuops.nvidia contributors (!UNKNOWN)
attributes:
  action:
    description: Runs on the controller, and needs only a shell and systemd on the host.
    support: full
  check_mode:
    description: Reports a change and does nothing.
    support: full
  diff_mode:
    description: There is nothing to compare.
    support: none
options:
  boot_id:
    description: The boot to end. A host that has another boot ID by now isn't rebooted again.
    type: str
    required: true
  timeout:
    description: Seconds to wait for the host.
    type: int
    default: 3600
"""

EXAMPLES = r"""
- name: Read the host
  gpuops.nvidia.nvidia_driver_facts:
  become: true

- name: Reboot, unless that boot has ended since
  gpuops.nvidia.host_reboot:
    boot_id: "{{ ansible_facts.nvidia_driver.boot_id }}"
"""

RETURN = r"""
boot_id:
  description: The new boot ID.
  returned: success, outside check mode
  type: str
elapsed:
  description: Seconds until the host was back.
  returned: success, outside check mode
  type: float
"""

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Options that the modules which change the host driver share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  allow_removal:
    description:
      - Exact names of further packages that apt may remove because they depend on the driver. Never a kernel.
    type: list
    elements: str
    default: []
  lock_timeout:
    description: Seconds to wait for another program that holds apt's lock.
    type: int
    default: 600
  boot_id:
    description: Refuse to change packages unless this is the host's boot ID. It ties a host to a drained Node.
    type: str
attributes:
  check_mode:
    description: Reads the host and has apt simulate the transaction. It refuses what a real run would refuse.
    support: full
  diff_mode:
    description: Lists the packages and files that go and come.
    support: full
  platform:
    description: Hosts with apt and dpkg.
    support: N/A
    platforms: debian
requirements:
  - root rights
"""

    COMPONENTS = r"""
options:
  components:
    description:
      - What leaves the host. V(driver) includes Fabric Manager and its companions; V(toolkit) is the container toolkit.
    type: list
    elements: str
    choices: [driver, toolkit]
    default: [driver, toolkit]
"""

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: container_runtime
short_description: Remove, restore or set the host toolkit's entries in the container runtime
version_added: 0.1.0
description:
  - Works on the runtime that the kubelet uses, and on a Docker beside it. That may be containerd (also in k3s, RKE2,
    MicroK8s and k0s), CRI-O or Docker.
  - Changes NVIDIA's entries only. Other settings and comments stay.
  - The runtime's own program reads the new files before they go live. After the restart, its CRI must be ready with
    the new default; otherwise the old files are put back.
  - A run that was killed between the write and the restart is finished by the next one.
author: gpuops.nvidia contributors (!UNKNOWN)
requirements:
  - tomlkit, on the controller
attributes:
  action:
    description: Decides on the controller, and reads and writes on the node.
    support: full
  async:
    description: Cannot run in the background.
    support: none
  check_mode:
    description: Returns RV(changes) and RV(problems), and does not fail on the latter.
    support: full
  diff_mode:
    description: Shows the settings that change, and never the rest of a file.
    support: full
options:
  state:
    description:
      - V(absent) resets the default handler, and removes the host toolkit's handlers, CDI specs and OCI hooks.
        The GPU Operator's stay.
      - V(restored) brings back O(saved) or O(saved_dir), and removes what the operator's toolkit left. A file comes
        back byte for byte, unless it was edited since; then only NVIDIA's entries do.
      - V(present) adds the host toolkit's handler C(nvidia), for a RuntimeClass, and leaves the default as it is.
      - V(default) also makes it the default.
    type: str
    choices: [absent, restored, present, default]
    required: true
  default_handler:
    description:
      - The handler that takes the place of NVIDIA's as the default of containerd or CRI-O, for O(state=absent).
      - Without it, the earlier default is taken from the other config files or a backup beside them, else C(runc).
    type: str
  saved:
    description:
      - For O(state=restored), the earlier text of each file, by its path. Prefer O(saved_dir), with which no
        password passes through a variable.
    type: dict
  saved_dir:
    description:
      - For O(state=restored), a folder on the node that mirrors the paths in the fact C(runtime.config_files).
        Other files in it are ignored.
    type: path
  restart:
    description: Whether to restart the daemons whose files changed. Set it to V(false) when a reboot follows.
    type: bool
    default: true
  timeout:
    description: Seconds to wait for a restart, and again for the CRI.
    type: int
    default: 180
notes:
  - Drain the node first. Pods survive a restart of containerd or CRI-O, but Docker's containers stop unless it has
    C(live-restore). systemd is reloaded only if one of its unit files changed.
"""

EXAMPLES = r"""
- name: Reset the runtime before the toolkit is purged
  gpuops.nvidia.container_runtime:
    state: absent

- name: Bring the saved entries back, ahead of a reboot
  gpuops.nvidia.container_runtime:
    state: restored
    saved_dir: /var/backups/gpu-node
    restart: false

- name: Give the standalone device plugin its default runtime
  gpuops.nvidia.container_runtime:
    state: default
"""

RETURN = r"""
changes:
  description: The files that changed, or would, each with C(path) and C(diff).
  returned: always
  type: list
  elements: dict
restarted:
  description: The services that were restarted, or would be. A Docker beside the kubelet that is stopped stays so.
  returned: always
  type: list
  elements: str
problems:
  description: Why the change cannot be made, each with C(id), C(summary), C(evidence) and C(fix).
  returned: always
  type: list
  elements: dict
"""

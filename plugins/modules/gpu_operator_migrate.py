# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_operator_migrate
short_description: Move a cluster from host drivers to the GPU Operator, phase by phase
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - With the role C(gpuops.nvidia.host_driver_purge), this is a whole migration, with the guards of the playbook
    C(gpuops.nvidia.migrate). Use it to put tasks of your own between the phases.
  - V(begun) takes the settings. It plans from the facts of M(gpuops.nvidia.nvidia_driver_facts) and from the role's
    C(rehearse), and fails if it refuses anything. Without O(confirm), and in check mode, the plan is all that happens.
  - V(begun) and V(finished) concern the cluster. The play's first host does them for all.
  - A node's phases only go forward. One that the node is past changes nothing, and one that comes too early fails.
    On a host without work, or in the skip list, neither they nor the role change anything.
  - No more nodes are out than O(pace.max_unavailable) allows, whatever the play's C(serial). A node that finds no
    room stays as it is, and V(finished) then fails.
  - After an interruption, run the same playbook again. The playbook C(gpuops.nvidia.rollback) is the way back.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.operator
  - gpuops.nvidia.operator.standalone
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.consent
  - gpuops.nvidia.rollout.proof
  - gpuops.nvidia.rollout.report
  - gpuops.nvidia.rollout.start
options:
  phase:
    description: Where to take the cluster, or the node of the task's host. A node's phases need C(become).
    type: str
    required: true
    choices:
      begun: The plan is reported, the GPU nodes are fenced, and the operator is installed. Every node still serves.
      saved: Optional. The node has its images and its snapshot, and still serves.
      drained: The node is cordoned and empty, and runs no device plugin. The role comes next.
      cleaned: The host has shown that its driver and toolkit are gone.
      handed-over: The operator has the node. The first node of each runtime layout has rebooted once more.
      done: A pod has used a GPU on the node, and its cordon is as it was.
      finished: The standalone plugin is gone if no node needs it, O(checks) have run, and the report is written.
attributes:
  check_mode:
    description: V(begun) plans, and says whether anything would change. No other phase does anything then.
    support: full
  diff_mode:
    description: V(begun) shows the Helm values and driver groups, without credentials.
    support: full
"""

EXAMPLES = r"""
- name: Plan, and install the operator beside the host drivers
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Read the host
      gpuops.nvidia.nvidia_driver_facts:
    - name: Rehearse its purge
      ansible.builtin.import_role: {name: gpuops.nvidia.host_driver_purge, tasks_from: rehearse}
    - name: Plan, and begin if gpu_confirm is true
      gpuops.nvidia.gpu_operator_migrate: {phase: begun}

- name: Hand the nodes over
  hosts: gpu_nodes
  become: true
  serial: 1
  gather_facts: false
  tasks:
    - name: Save the way back, cordon and drain
      gpuops.nvidia.gpu_operator_migrate: {phase: drained}
    - name: Purge and reboot
      ansible.builtin.import_role: {name: gpuops.nvidia.host_driver_purge}
    - name: Prove that the host is clean
      gpuops.nvidia.gpu_operator_migrate: {phase: cleaned}
    - name: Let the operator in
      gpuops.nvidia.gpu_operator_migrate: {phase: handed-over}
    - name: Prove the GPUs, and uncordon
      gpuops.nvidia.gpu_operator_migrate: {phase: done}

- name: Finish
  hosts: gpu_nodes
  gather_facts: false
  tasks:
    - name: Remove the old plugin, and report
      gpuops.nvidia.gpu_operator_migrate: {phase: finished}
"""

RETURN = r"""
in_turn:
  description: Whether the host has its turn after this step. Let your own tasks between the phases depend on it.
  returned: for a node's phase
  type: bool
reports:
  description: The files that were written.
  returned: for V(begun), and for V(finished) if the plan went ahead
  type: list
  elements: str
"""

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_diagnose
short_description: Name the lowest broken layer on each GPU node
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Judges driver, container runtime, device plugin and operator from the hosts' facts, the cluster, or both, and says
    what it could not see. Symptoms are folded under their cause.
  - It changes nothing on the hosts or in the cluster. It writes its report and C(diagnose.prom), and then fails if
    there is an error.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout.report
options:
  hosts:
    description:
      - The hosts, each with C(name) and either C(facts) from M(gpuops.nvidia.nvidia_driver_facts) or the C(error) that
        kept it from being read. C(node) and C(address) help to find its Node.
    type: list
    elements: dict
    default: []
  only_hosts:
    description: Leave out the Nodes that are none of O(hosts). Findings about the whole cluster are still reported.
    type: bool
    default: false
  skip_nodes:
    description: Nodes or hosts to leave out.
    type: list
    elements: str
    default: []
  read_cluster:
    description: With V(false), only the hosts are judged, even if a cluster is configured.
    type: bool
    default: true
  stuck_after:
    description: Seconds after which a pod counts as stuck in Pending, or in Terminating beyond its grace period.
    type: int
    default: 120
  bundle:
    description:
      - Also write C(diagnose-bundle.tar.gz), with the report, the facts, the GPU Nodes and the pods of the GPU stack.
        Credentials are masked, and the logs of other pods stay out.
    type: bool
    default: false
  fail:
    description:
      - With V(false), an error in the report doesn't fail the task. A task with C(run_once) would fail its first host,
        whichever is broken, so let a later task fail those in RV(host_errors).
    type: bool
    default: true
attributes:
  check_mode:
    description: Does the same as without, and writes the report.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
notes:
  - The cluster is read by paged lists. Events and the last 40 lines of the log are fetched for at most 24 pods.
"""

EXAMPLES = r"""
- name: Diagnose from the cluster alone
  gpuops.nvidia.gpu_diagnose:

- name: Read the host
  gpuops.nvidia.nvidia_driver_facts:
  become: true

- name: Diagnose this host and its Node
  gpuops.nvidia.gpu_diagnose:
    hosts:
      - name: "{{ inventory_hostname }}"
        facts: "{{ ansible_facts.nvidia_driver }}"
    only_hosts: true
    report_dir: reports/{{ inventory_hostname }}
"""

RETURN = r"""
reports:
  description: The files that were written. The JSON one holds the findings.
  returned: always
  type: list
  elements: str
host_errors:
  description: For each of O(hosts) that is broken, the ids of its errors.
  returned: if O(fail=false)
  type: dict
other_errors:
  description: The ids of the errors about the cluster, or about a Node that is none of O(hosts).
  returned: if O(fail=false)
  type: list
  elements: str
bundle:
  description: The support bundle's path.
  returned: if O(bundle=true)
  type: str
"""

---
- name: Use a role in a play of one's own
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - role: "gpuops.nvidia.{{ role | default('gpu_operator') }}"

---
- name: Verify the GPU nodes
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  gather_facts: false
  roles:
    - role: gpuops.nvidia.gpu

---
- name: Check the variables, unless a playbook of ours has
  gpuops.nvidia.gpu_preflight:
    hosts: ["{{ inventory_hostname }}"]
    strict: true
  when: _gpu_guard is undefined

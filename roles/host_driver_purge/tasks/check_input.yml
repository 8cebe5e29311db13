---
- name: Check the variables, and ask what a run that is under way wants of this host
  gpuops.nvidia.gpu_preflight:
    hosts: ["{{ inventory_hostname }}"]
    strict: true
    follow_turn: true
  register: _host_driver_purge_input

---
# Each task that a host has costs the controller a process, even if it is skipped. So a host has one.
- name: Say what is to be read  # noqa: run-once[task]
  gpuops.nvidia.gpu_reading:
    state: requested
    operation: "{{ _gpu_rehearsed | default(omit) if _gpu_on_hosts else omit }}"
    on_hosts: "{{ _gpu_on_hosts }}"
    second_chance: "{{ _gpu_acting }}"
  run_once: true
  register: _gpu_requested

# A host that can't be read stays in the play: that is a finding, and the other hosts' findings come with it.
- name: Read the host
  gpuops.nvidia.gpu_reading:
    state: read
  become: true
  ignore_unreachable: true
  ignore_errors: true  # noqa: ignore-errors
  when: _gpu_on_hosts and inventory_hostname not in _gpu_requested.skip_nodes

---
- name: Read the settings that the hosts' tasks need  # noqa: run-once[task]
  gpuops.nvidia.gpu_run:
    state: resolved
  run_once: true
  register: _gpu_resolved

# A host that can't be read stays in the play: that is a finding, and the other hosts' findings come with it.
- name: Read the host
  gpuops.nvidia.nvidia_driver_facts:
  become: true
  ignore_unreachable: true
  ignore_errors: true
  register: _gpu_first_read
  when: _gpu_on_hosts and inventory_hostname not in _gpu_resolved.skip_nodes

- name: Give a host that may be rebooting a second chance
  when: _gpu_first_read is unreachable and _gpu_acting
  ignore_unreachable: true
  ignore_errors: true  # noqa: ignore-errors
  block:
    - name: Wait for the host
      ansible.builtin.wait_for_connection:
        timeout: "{{ gpu_connect_timeout }}"

    - name: Read the host again
      gpuops.nvidia.nvidia_driver_facts:
      become: true
      register: _gpu_second_read

- name: Note what was read
  vars:
    _gpu_read: "{{ _gpu_first_read if _gpu_second_read is skipped else _gpu_second_read }}"
  ansible.builtin.set_fact:
    _gpu_host:
      name: "{{ inventory_hostname }}"
      facts: "{{ (_gpu_read.ansible_facts if _gpu_on_hosts else ansible_facts).nvidia_driver | default({}) }}"
      error: "{{ _gpu_read.msg | default('') }}"

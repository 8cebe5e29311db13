---
# A host that can't be read stays in the play: that is a finding, and the other hosts' findings come with it.
- name: Read the host
  gpuops.nvidia.nvidia_driver_facts:
  become: true
  ignore_unreachable: true
  ignore_errors: true
  register: _gpu_first_read
  when: _gpu_on_hosts and not _gpu_set_aside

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
      node: "{{ gpu_node_name }}"
      address: "{{ ansible_host | default(inventory_hostname) }}"
      facts: "{{ (_gpu_read.ansible_facts if _gpu_on_hosts else ansible_facts).nvidia_driver | default({}) }}"
      error: "{{ _gpu_read.msg | default('') }}"
      settings: "{{ _gpu_common if _gpu_operation is defined else {} }}"
      second_reboot: "{{ none if gpu_second_reboot is none else gpu_second_reboot | bool }}"
      expected_resources: "{{ gpu_expected_resources }}"

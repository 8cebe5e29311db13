---
- name: Note which node the host is
  ansible.builtin.set_fact:
    _gpu_operator_host:
      name: "{{ inventory_hostname }}"
      node: "{{ gpu_operator_node_name }}"
      address: "{{ ansible_host | default(inventory_hostname) }}"
      facts: "{{ ansible_facts.nvidia_driver | default({}) }}"
      expected_resources: "{{ gpu_operator_expected_resources }}"

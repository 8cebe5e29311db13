---
- name: Load the shared settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu
    tasks_from: settings
    public: true

- name: Note which node the host is
  ansible.builtin.set_fact:
    _gpu_operator_host:
      name: "{{ inventory_hostname }}"
      node: "{{ gpu_node_name }}"
      address: "{{ ansible_host | default(inventory_hostname) }}"
      facts: "{{ ansible_facts.nvidia_driver | default({}) }}"
      settings: "{{ _gpu_common }}"
      expected_resources: "{{ gpu_expected_resources }}"

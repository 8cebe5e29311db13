---
- name: Run one entry point of a role
  hosts: gpu_nodes
  gather_facts: false
  become: true
  tasks:
    - name: Run the role
      ansible.builtin.include_role:
        name: "gpuops.nvidia.{{ role }}"
        tasks_from: "{{ tasks_from }}"

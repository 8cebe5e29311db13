---
- name: Run entry points of the role
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Catch their failures
      block:
        - name: Run each entry point
          ansible.builtin.include_role:
            name: gpuops.nvidia.host_driver_purge
            tasks_from: "{{ item }}"
          loop: "{{ entry_points.split(',') }}"
      rescue:
        - name: Show the failure
          ansible.builtin.debug:
            msg: "{{ ansible_failed_result.msg }}"

---
- name: Give the node a taint that the chart doesn't tolerate
  hosts: gpu_nodes
  gather_facts: false
  tasks:
    - name: Taint the node
      ansible.builtin.command:
        argv: ["{{ inventory_dir }}/bin/kubectl", taint, node, "{{ inventory_hostname }}", "dedicated=ml:NoSchedule"]
      delegate_to: localhost
      changed_when: true

---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml

- name: Plan the repair
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  any_errors_fatal: true
  vars:
    _gpu_operation: repair
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: repair_plan

- name: Repair the nodes in turn
  hosts: "{{ hostvars['localhost'].ansible_facts._gpu_plan.queue | default('!all', true) }}"
  serial: "{{ hostvars['localhost'].ansible_facts._gpu_plan.batches | default(1) }}"
  strategy: ansible.builtin.host_pinned
  gather_facts: false
  vars:
    _gpu_work: repair_node
  tasks:
    - name: Take a turn
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: turn

- name: Finish the repair
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  vars:
    _gpu_operation: repair
  tasks:
    - name: End
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: end

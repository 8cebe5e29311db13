---
# Every playbook that takes nodes out. _gpu_operation names it.
# Under host_pinned each host goes at its own pace, so the next node starts as soon as any is back.
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml

- name: Plan and begin
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: plan

    - name: Begin
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: begin

- name: Take the nodes in turn
  hosts: "{{ hostvars['localhost'].ansible_facts._gpu_round.hosts | default('!all', true) }}"
  strategy: ansible.builtin.host_pinned
  gather_facts: false
  vars:
    _gpu_slides: true
  tasks:
    - name: Work through the round
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: round

- name: Continue
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  tasks:
    - name: Continue
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: continue

- name: Take the nodes of the second round
  hosts: "{{ hostvars['localhost'].ansible_facts._gpu_round.hosts | default('!all', true) }}"
  strategy: ansible.builtin.host_pinned
  gather_facts: false
  vars:
    _gpu_slides: true
  tasks:
    - name: Work through the round
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: round

- name: End
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  tasks:
    - name: End
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: end

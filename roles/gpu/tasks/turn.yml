---
# One node's turn. _gpu_work names the file with its steps.
- name: Load the operator's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu_operator
    tasks_from: settings
    public: true

- name: Work on the node
  become: true
  environment:
    GPUOPS_NVIDIA_TURN: "{{ _gpu_planned.token }}"
  vars:
    _host_driver_purge_guard: "{{ role_path }}/../gpu/tasks/keep_drained.yml"
  module_defaults:
    gpuops.nvidia.gpu_run: "{{ _gpu_in_turn }}"
    gpuops.nvidia.gpu_operator_migrate:
      cluster: "{{ _gpu_cluster }}"
      node: "{{ _gpu_step.node }}"
      pace: "{{ _gpu_planned_pace }}"
      proof: "{{ _gpu_operator_proof }}"
      expected_resources: "{{ _gpu_step.expected_resources }}"
  block:
    - name: Ask whether the node may start
      ansible.builtin.import_tasks: admit.yml

    - name: Take the turn
      when: _gpu_turn.admitted
      block:
        - name: Begin it
          ansible.builtin.import_tasks: begin_turn.yml
        - name: Take the node through its steps
          ansible.builtin.include_tasks: "{{ _gpu_work }}.yml"
        - name: End it
          ansible.builtin.import_tasks: end_turn.yml
  rescue:
    - name: Stop the run, and go back if asked to
      ansible.builtin.import_tasks: failed.yml

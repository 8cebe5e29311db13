---
- name: Pull the test image while the node is whole
  gpuops.nvidia.gpu_node_service:
    state: pulled
  when: _gpu_step.serving and _gpu_step.goal.values() is any

- name: Secure the way back
  ansible.builtin.include_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: save
  vars:
    host_driver_purge_components: [driver]
    host_driver_purge_refresh_snapshot: true
  when: _gpu_step.action == 'change-version' and not _gpu_step.resumed

- name: Ask again, since that took time
  ansible.builtin.import_tasks: admit.yml

- name: Cordon and drain the node
  gpuops.nvidia.gpu_node_service:
    state: drained
    work: {action: "{{ _gpu_step.action }}", version: "{{ _gpu_step.version }}", mig_layout: "{{ _gpu_step.mig_layout }}"}
  register: _gpu_drained
  when: _gpu_turn.admitted

- name: Cure the host, and put the node back in service
  when: _gpu_turn.admitted
  block:
    - name: Apply the cure
      ansible.builtin.include_tasks: "repair_{{ _gpu_step.action | replace('-', '_') }}.yml"
  rescue:
    - name: Note the failure, so that no other node starts
      gpuops.nvidia.gpu_run:
        state: failed
        cause: "{{ ansible_failed_task.name }}: {{ ansible_failed_result.msg | default('') }}"

    - name: Go back, if asked to
      when: _gpu_step.action == 'change-version' and gpu_on_failure == 'rollback'
      block:
        - name: Drain again, and note that the node is going back
          gpuops.nvidia.gpu_node_service:
            state: drained
            work: {action: go-back, version: "", mig_layout: "{{ _gpu_step.mig_layout }}"}

        - name: Return to the snapshot
          ansible.builtin.include_tasks: repair_go_back.yml
          vars:
            host_driver_purge_boot_id: ""  # the kubelet may not have reported since the reboot

---
- name: Note the failure, so that no other node starts
  gpuops.nvidia.gpu_run: &failure
    state: failed
    cause: "{{ ansible_failed_task.name }}: {{ ansible_failed_result.msg | default('') }}"
  register: _gpu_failure

- name: Go back
  when: _gpu_work == 'migrate_node' and gpu_on_failure == 'rollback' and _gpu_failure.out_of_service
  block:
    - name: Roll the node back
      ansible.builtin.include_tasks: restore_node.yml
  rescue:
    - name: Note that the rollback has failed, too
      gpuops.nvidia.gpu_run: *failure

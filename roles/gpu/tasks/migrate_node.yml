---
- name: Take the host driver away
  when: _gpu_work.cleans
  vars:
    host_driver_purge_components: "{{ _gpu_components }}"
  block:
    # A wait for jobs is long enough for a new kernel to arrive.
    - name: See that the way back still holds, and keep it so
      ansible.builtin.import_role:
        name: gpuops.nvidia.host_driver_purge
        tasks_from: save
      vars:
        host_driver_purge_refresh_snapshot: "{{ _gpu_work.untouched }}"

    - name: Clean the host
      ansible.builtin.import_role:
        name: gpuops.nvidia.host_driver_purge
      vars:
        host_driver_purge_runtime_proof: "{{ role_path }}/../gpu/tasks/prove_runtime.yml"

    - name: Note that the host is clean
      gpuops.nvidia.gpu_operator_migrate:
        phase: cleaned

- name: Lift the fence
  gpuops.nvidia.gpu_operator_migrate:
    phase: handed-over

- name: See whether the node outlives a reboot under the operator
  ansible.builtin.include_tasks: second_reboot.yml
  when: _gpu_work.reboots_twice

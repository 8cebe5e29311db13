---
- name: Secure the way back while the node still serves
  when: _gpu_step.needs_cleaning
  block:
    - name: Pull the node's images, and try its headers and its GPUs
      gpuops.nvidia.gpu_operator_migrate:
        phase: pulled
        kernel: "{{ _gpu_step.kernel }}"
      when: _gpu_step.serving

    - name: Save the host driver
      ansible.builtin.import_role:
        name: gpuops.nvidia.host_driver_purge
        tasks_from: save
      vars:
        host_driver_purge_components: "{{ _gpu_components }}"
        host_driver_purge_refresh_snapshot: "{{ _gpu_step.untouched }}"

- name: Ask again, since that took time
  ansible.builtin.import_tasks: admit.yml

- name: Take the host driver away
  when: _gpu_turn.admitted and _gpu_step.needs_cleaning
  block:
    - name: Cordon and drain the node, and remove its device plugin
      gpuops.nvidia.gpu_operator_migrate:
        phase: drained
      register: _gpu_drained

    - name: Clean the host
      ansible.builtin.import_role:
        name: gpuops.nvidia.host_driver_purge
      vars:
        host_driver_purge_components: "{{ _gpu_components }}"
        host_driver_purge_boot_id: "{{ _gpu_drained.boot_id | default('') }}"
        host_driver_purge_runtime_proof: "{{ role_path }}/../gpu/tasks/prove_runtime.yml"
        host_driver_purge_allow_host_processes: "{{ gpu_allow_host_processes }}"

    - name: Note that the host is clean
      gpuops.nvidia.gpu_operator_migrate:
        phase: cleaned

- name: Give the node to the operator
  when: _gpu_turn.admitted
  block:
    - name: Lift the fence
      gpuops.nvidia.gpu_operator_migrate:
        phase: handed-over

    - name: See whether the node outlives a reboot under the operator
      ansible.builtin.include_tasks: second_reboot.yml
      when: gpu_second_reboot | bool

    - name: Prove the GPUs, and put the node back in service
      gpuops.nvidia.gpu_operator_migrate:
        phase: done

---
- name: Read the version that is asked for
  gpuops.nvidia.gpu_run:
    state: resolved
  register: _gpu_asked

- name: Rehearse the change to the host
  ansible.builtin.include_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: "{{ 'rehearse_restore' if gpu_repair_rollback | bool else 'rehearse_repair' }}"
  vars:
    host_driver_purge_target_version: "{{ _gpu_asked.host_driver_version }}"

- name: Note the rehearsal
  vars:
    _gpu_rehearsal: "{{ host_driver_purge_restore_rehearsal if gpu_repair_rollback | bool else host_driver_purge_repair_rehearsal }}"
  ansible.builtin.set_fact:
    _gpu_host: "{{ _gpu_host | combine({'rehearsal': _gpu_rehearsal | combine({'version': _gpu_asked.host_driver_version})}) }}"

- name: Say which variable moves a host's driver  # noqa: run-once[task]
  ansible.builtin.debug:
    msg: gpu_driver_version is the operator's. To move the hosts' driver, set gpu_host_driver_version.
  run_once: true
  when: gpu_driver_version is truthy and _gpu_asked.host_driver_version is falsy

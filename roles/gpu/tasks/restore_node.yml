---
- name: Cordon and drain the node, and fence the operator off it
  gpuops.nvidia.gpu_operator_migrate:
    phase: rolling-back
  register: _gpu_fenced

- name: Restore the host
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: restore
  vars:
    host_driver_purge_boot_id: "{{ _gpu_fenced.boot_id | default('') }}"
    host_driver_purge_force_reboot: "{{ _gpu_fenced.operator_ran | default(false) }}"

- name: Split the GPUs as they were
  gpuops.nvidia.nvidia_mig_layout:
    layout: "{{ _gpu_fenced.mig_layout }}"
  when: _gpu_fenced.mig_layout | default([]) | length > 0

- name: Lend the host's CDI hook to the operator's plugin
  when: _gpu_fenced.borrowed_hook | default('') | length > 0
  block:
    - name: Make the folder in which the plugin looks
      ansible.builtin.file:
        path: "{{ _gpu_fenced.borrowed_hook | dirname }}"
        state: directory
        mode: "0755"

    - name: Link the hook there
      ansible.builtin.file:
        path: "{{ _gpu_fenced.borrowed_hook }}"
        src: /usr/bin/nvidia-cdi-hook
        state: link
        force: true
        follow: false

- name: Put the node back in service
  ansible.builtin.import_tasks: leave_node.yml

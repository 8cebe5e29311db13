---
- name: Restore the host
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: restore
  vars:
    host_driver_purge_force_reboot: "{{ _gpu_drained.operator_ran }}"

- name: Split the GPUs as they were
  gpuops.nvidia.nvidia_mig_layout:
    layout: "{{ _gpu_drained.mig_layout }}"
  when: _gpu_drained.mig_layout | length > 0

- name: Lend the host's CDI hook to the operator's plugin
  ignore_unreachable: true  # the next step fails for it, and so gets it into the report
  when: _gpu_drained.hook | length > 0
  block:
    - name: Make the folder in which the plugin looks
      ansible.builtin.file:
        path: "{{ _gpu_drained.hook | dirname }}"
        state: directory
        mode: "0755"

    - name: Link the hook there
      ansible.builtin.file:
        path: "{{ _gpu_drained.hook }}"
        src: /usr/bin/nvidia-cdi-hook
        state: link
        force: true
        follow: false

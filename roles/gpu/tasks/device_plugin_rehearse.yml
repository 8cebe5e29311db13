---
- name: Rehearse the toolkit and the runtime
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: rehearse

- name: Note the rehearsal
  ansible.builtin.set_fact:
    _gpu_host: "{{ _gpu_host | combine({'rehearsal': _device_plugin_rehearsal}) }}"

---
- name: Rehearse the toolkit and the runtime
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: rehearse

- name: Read which driver is asked for
  gpuops.nvidia.gpu_run:
    state: resolved
    facts: "{{ _gpu_host.facts }}"
  register: _gpu_asked

- name: Note the rehearsal
  ansible.builtin.set_fact:
    _gpu_host: "{{ _gpu_host | combine({'rehearsal': _device_plugin_rehearsal | combine({'version': _gpu_asked.host_driver_version})}) }}"

- name: Rehearse the driver of a host that has none
  when: _gpu_asked.host_driver_version is truthy and _gpu_host.facts.install_method == 'none'
  block:
    - name: Rehearse the first driver
      ansible.builtin.include_role:
        name: gpuops.nvidia.host_driver_purge
        tasks_from: rehearse_repair
      vars:
        host_driver_purge_target_version: "{{ _gpu_asked.host_driver_version }}"
        _host_driver_purge_install_as: "{{ _gpu_asked.module_type }}"

    - name: Note the driver's rehearsal
      ansible.builtin.set_fact:
        _gpu_host: "{{ _gpu_host | combine({'rehearsal': host_driver_purge_repair_rehearsal}, recursive=true, list_merge='append') }}"

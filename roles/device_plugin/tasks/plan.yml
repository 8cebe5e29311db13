---
- name: Make sure that no other run works on the cluster  # noqa: run-once[task]
  gpuops.nvidia.gpu_run:
    state: started
    wait: "{{ gpu_lease_timeout }}"
  run_once: true

- name: Read the hosts
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu
    tasks_from: read_hosts
    public: true

- name: Rehearse on the hosts that could be read
  when: _gpu_host.facts | length > 0
  become: true
  check_mode: true
  diff: false
  block:
    - name: Rehearse the toolkit
      gpuops.nvidia.nvidia_container_toolkit:
        version: "{{ device_plugin_toolkit_version }}"
      changed_when: false
      register: _device_plugin_toolkit

    - name: Rehearse the default runtime
      gpuops.nvidia.container_runtime:
        state: default
      changed_when: false
      register: _device_plugin_runtime

    - name: Note the rehearsal
      vars:
        _device_plugin_rehearsal:
          toolkit: "{{ _device_plugin_toolkit }}"
          runtime: {problems: "{{ _device_plugin_runtime.problems }}"}
      ansible.builtin.set_fact:
        _gpu_host: "{{ _gpu_host | combine({'rehearsal': _device_plugin_rehearsal}) }}"  # noqa: var-naming[no-role-prefix]

- name: Plan, and refuse what isn't safe  # noqa: run-once[task]
  gpuops.nvidia.gpu_device_plugin:
    state: planned
    hosts: "{{ _gpu_hosts }}"
    confirm: "{{ device_plugin_confirm }}"
    has_toolkit_repository: "{{ device_plugin_toolkit_repository | length > 0 }}"
    pace: "{{ _gpu_pace }}"
    consent: "{{ _gpu_consent }}"
    checks: "{{ gpu_checks }}"
    report_dir: "{{ gpu_report_dir }}"
  run_once: true
  delegate_to: localhost
  delegate_facts: true

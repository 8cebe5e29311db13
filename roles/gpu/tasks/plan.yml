---
- name: Load the operator's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu_operator
    tasks_from: settings
    public: true

- name: Load the device plugin's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: settings
    public: true

- name: Take the lease
  ansible.builtin.import_tasks: take_lease.yml

- name: Read the hosts, and rehearse on them
  ansible.builtin.import_tasks: read_hosts.yml
  vars:
    _gpu_rehearsed: "{{ _gpu_operation }}"

- name: Say which variable moves a host's driver  # noqa: run-once[task]
  ansible.builtin.debug:
    msg: gpu_driver_version is the operator's. To move the hosts' driver, set gpu_host_driver_version.
  run_once: true
  when: _gpu_operation == 'repair' and gpu_driver_version is truthy and _gpu_requested.host_driver_version is falsy

- name: Plan and report
  block:
    - name: Plan, and refuse what isn't safe  # noqa: run-once[task]
      gpuops.nvidia.gpu_run:
        state: planned
        operation: "{{ _gpu_operation }}"
        hosts: "{{ _gpu_hosts if _gpu_on_hosts else _gpu_hosts | rejectattr('name', 'eq', 'localhost') }}"
        confirm: "{{ false if _gpu_plan_only is defined else omit }}"
        has_toolkit_repository: "{{ device_plugin_toolkit_repository is truthy }}"
      run_once: true
      delegate_to: localhost
      delegate_facts: true
      register: _gpu_published
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml

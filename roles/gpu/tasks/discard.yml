---
- name: Load the operator's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu_operator
    tasks_from: settings
    public: true

- name: Take the lease
  ansible.builtin.import_tasks: take_lease.yml

- name: Read the hosts
  ansible.builtin.import_tasks: read_hosts.yml

- name: Plan, and refuse a node that still needs its snapshot  # noqa: run-once[task]
  gpuops.nvidia.gpu_snapshots:
    hosts: "{{ _gpu_hosts }}"
  run_once: true
  register: _gpu_discard

- name: Delete the snapshot, and let unattended kernel upgrades go on
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: discard
  become: true
  when: inventory_hostname in _gpu_discard.hosts

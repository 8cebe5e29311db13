---
- name: Give up the way back
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  gather_facts: false
  tasks:
    - name: Discard the snapshots
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: discard

---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Verify
  hosts: gpu_nodes
  gather_facts: false
  tasks:
    - name: Read the Node
      ansible.builtin.command:
        argv: ["{{ inventory_dir }}/bin/kubectl", get, "node/{{ inventory_hostname }}", --output=json]
      delegate_to: localhost
      register: read
      changed_when: false

    - name: Read the host
      gpuops.nvidia.nvidia_driver_facts:
      become: true

    - name: See that the operator's driver serves four GPUs in four slices each, as the host's did
      vars:
        node: "{{ read.stdout | from_json }}"
      ansible.builtin.assert:
        that:
          - node.status.allocatable['nvidia.com/gpu'] == '16'
          - node.metadata.labels['gpuops.nvidia/phase'] == 'done'
          - node.spec.unschedulable is undefined
          - ansible_facts.nvidia_driver.install_method not in ['apt', 'mixed']
          - ansible_facts.nvidia_driver.versions.loaded == gpu_driver_version

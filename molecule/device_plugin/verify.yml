---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Verify
  hosts: gpu_nodes
  gather_facts: false
  tasks:
    - name: Ask containerd for its default runtime
      ansible.builtin.command: containerd config dump
      become: true
      register: containerd
      changed_when: false
      failed_when: containerd.stdout is not search('default_runtime_name = .nvidia.')

    - name: Read the Node
      ansible.builtin.command:
        argv: ["{{ inventory_dir }}/bin/kubectl", get, node, "{{ inventory_hostname }}", --output=json]
      delegate_to: localhost
      register: node
      changed_when: false

    - name: See that it serves its four GPUs, with its taint
      vars:
        found: "{{ node.stdout | from_json }}"
      ansible.builtin.assert:
        that:
          - found.status.allocatable['nvidia.com/gpu'] == '4'
          - found.spec.unschedulable is undefined
          - found.spec.taints | map(attribute='key') is contains('dedicated')

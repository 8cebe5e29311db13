---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Verify
  hosts: gpu_nodes
  gather_facts: false
  tasks:
    - name: Read the cluster
      ansible.builtin.command:
        argv: ["{{ inventory_dir }}/bin/kubectl", get, "{{ item }}", --output=json]
      loop: ["node/{{ inventory_hostname }}", namespace/gpu-operator, clusterpolicy/cluster-policy]
      delegate_to: localhost
      register: read
      changed_when: false

    - name: Read the loaded driver's version
      ansible.builtin.slurp:
        src: /sys/module/nvidia/version
      register: loaded

    - name: See that the node serves with what was asked for
      vars:
        objects: "{{ read.results | map(attribute='stdout') | map('from_json') }}"
      ansible.builtin.assert:
        that:
          - loaded.content | b64decode | trim == '580.105.08'
          - objects[0].status.allocatable['nvidia.com/gpu'] == '4'
          - objects[1].metadata.labels['pod-security.kubernetes.io/enforce'] == 'privileged'
          - objects[2].spec.mig.strategy == 'mixed'
          - not objects[2].spec.driver.rdma.enabled

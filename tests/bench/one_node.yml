---
- name: Take one node through the cluster's side of its migration
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Enter each phase
      gpuops.nvidia.gpu_operator_migrate:
        cluster:
          kubeconfig: "{{ kubeconfig }}"
        node: "{{ node }}"
        phase: "{{ item }}"
        pace:
          drain_timeout: 60
        proof:
          timeout: 60
          resource_timeout: 60
      loop: [drained, cleaned, handed-over, done]

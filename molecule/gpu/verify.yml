---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Verify
  hosts: gpu_nodes
  gather_facts: false
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Ask the cluster what has happened to pods
      ansible.builtin.command: "{{ inventory_dir }}/bin/kubectl get events --namespace kube-system"
      register: events
      changed_when: false

    - name: Ask it which pods there are
      ansible.builtin.command: "{{ inventory_dir }}/bin/kubectl get pods --all-namespaces --output name"
      register: pods
      changed_when: false

    - name: See that a test pod ran and is gone, and that the report says so
      vars:
        report: "{{ lookup('ansible.builtin.file', inventory_dir ~ '/reports/verify.json') | from_json }}"
      ansible.builtin.assert:
        that:
          - events.stdout is search('Started +pod/gpuops-gpu-')
          - "'gpuops-' not in pods.stdout"
          - report.nodes | map(attribute='status') == ['verified']

---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start the lab
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -m
          - lab
          - up
          - --scenario={{ lookup('ansible.builtin.env', 'LAB_SCENARIO') }}
          - --nodes={{ lookup('ansible.builtin.env', 'LAB_NODES') }}
        chdir: "{{ playbook_dir }}/../../tests"
      changed_when: true

    - name: Note whose lab it is, where the lab's end removes the note
      ansible.builtin.copy:
        content: "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_NAME') }}\n"
        dest: /run/gpuops-lab/molecule-scenario
        mode: "0644"

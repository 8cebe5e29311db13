---
# Without it, a play would find no host and pass, or work on another scenario's lab.
- name: Require this scenario's lab
  hosts: localhost
  gather_facts: false
  vars:
    scenario: "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_NAME') }}"
    owner: "{{ lookup('ansible.builtin.file', '/run/gpuops-lab/molecule-scenario', errors='ignore') }}"
  tasks:
    - name: See that it runs, and has hosts
      ansible.builtin.assert:
        that: owner == scenario and groups.gpu_nodes | default([]) | length > 0
        fail_msg: The lab of this scenario isn't running. Start it with `make molecule SCENARIO={{ scenario }} STEP=converge`.
        quiet: true

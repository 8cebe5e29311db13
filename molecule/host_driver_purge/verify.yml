---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Verify
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: List the packages
      ansible.builtin.command: dpkg-query --show --showformat ${Package}\\n
      register: packages
      changed_when: false

    - name: List the loaded modules
      ansible.builtin.command: lsmod
      register: modules
      changed_when: false

    - name: Ask containerd for its configuration
      ansible.builtin.command: containerd config dump
      register: containerd
      changed_when: false

    - name: Read containerd's file
      ansible.builtin.slurp:
        src: /etc/containerd/config.toml
      register: config

    - name: See that the driver is gone, and nothing else
      ansible.builtin.assert:
        that:
          - "'nvidia' not in packages.stdout"
          - packages.stdout_lines is superset(['site-tools', 'dkms', 'containerd'])
          - modules.stdout is not search('nvidia|nouveau')
          - "'default_runtime_name = \"runc\"' in containerd.stdout"
          - "'nvidia-container-runtime' not in containerd.stdout"
          - "'Ask the platform team' in config.content | b64decode"

    - name: See that no module is left on disk
      ansible.builtin.command: modinfo nvidia
      register: modinfo
      changed_when: false
      failed_when: modinfo.rc == 0

    - name: See that containerd answers
      ansible.builtin.command: ctr version
      changed_when: false

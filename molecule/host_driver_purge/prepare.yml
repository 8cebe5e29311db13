---
- name: Give the host things that must stay
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Make an orphan of an unrelated package
      ansible.builtin.command: apt-mark auto site-tools
      changed_when: true

    - name: Comment on containerd's configuration
      ansible.builtin.lineinfile:
        path: /etc/containerd/config.toml
        insertbefore: BOF
        line: "# Ask the platform team before you change this."

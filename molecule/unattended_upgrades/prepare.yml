---
- name: Give the host a blacklist of its own
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Start the list afresh in a late file
      ansible.builtin.copy:
        dest: /etc/apt/apt.conf.d/99site
        content: |
          #clear Unattended-Upgrade::Package-Blacklist;
          Unattended-Upgrade::Package-Blacklist { "postgresql-"; };
        mode: "0644"

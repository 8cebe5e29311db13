---
- name: Check the variables
  gpuops.nvidia.gpu_preflight:
    hosts: ["{{ inventory_hostname }}"]
    strict: true
    follow_turn: true

- name: Patch the host
  block:
    - name: Fetch and try
      ansible.builtin.import_tasks: download.yml

    - name: Install, reboot and prove
      ansible.builtin.import_tasks: install.yml
  rescue:
    - name: Go back, if that costs nothing or is wanted
      when: ansible_failed_result.go_back | default(false) or gpu_on_failure | default('') == 'rollback'
      block:
        - name: Go back
          ansible.builtin.import_tasks: go_back.yml

        - name: Keep the earlier kernel
          ansible.builtin.import_tasks: confirm.yml

    - name: Fail with the cause
      ansible.builtin.fail:
        msg: >-
          {{ 'Kernel, driver and toolkit are as before. The cause: ' if _host_patch_reverted is defined else '' -}}
          {{ ansible_failed_result.msg | default('See above.') }}

- name: Keep the new kernel
  ansible.builtin.import_tasks: confirm.yml

- name: Fail if the kernel's or the driver's fixes had to stay away
  vars:
    _host_patch_problem: "{{ host_patch_result.patch.withheld }}"
  ansible.builtin.fail:
    msg: >-
      {{ _host_patch_problem.summary }} ({{ _host_patch_problem.evidence | join('; ') }})
      {{ _host_patch_problem.fix }}
  when: _host_patch_problem is truthy

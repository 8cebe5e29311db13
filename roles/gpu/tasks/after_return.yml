---
- name: Run the hook after_return
  ansible.builtin.import_tasks: hook.yml
  vars:
    _gpu_hook: after_return

- name: Let the next node start
  gpuops.nvidia.gpu_run:
    state: hook-ran

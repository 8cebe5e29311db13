---
- name: End the run
  when: _gpu_this_run.go
  block:
    - name: Finish, run the user's own checks, and report  # noqa: run-once[task]
      gpuops.nvidia.gpu_run:
        state: ended
      run_once: true
      register: _gpu_published
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml

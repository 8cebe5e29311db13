---
- name: Load the shared settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu
    tasks_from: settings
    public: true

- name: Install the device plugin
  module_defaults:
    gpuops.nvidia.gpu_run:
      cluster: "{{ _gpu_cluster }}"
    gpuops.nvidia.gpu_device_plugin:
      cluster: "{{ _gpu_cluster }}"
      plugin: "{{ _device_plugin_settings }}"
      proof: "{{ _device_plugin_proof }}"
  block:
    - name: Check the driver, and plan
      ansible.builtin.import_tasks: plan.yml

    - name: Carry the plan out
      when: _gpu_planned.go
      block:
        - name: Finish the nodes that an earlier run left out of service
          ansible.builtin.include_tasks: runtime.yml
          when: _gpu_step.takes_turn and not _gpu_step.serving

        # Hosts that include a file with the same item go through it together, and the others wait.
        - name: Set the runtime, a batch of nodes at a time
          ansible.builtin.include_tasks: runtime.yml
          loop: ["{{ _gpu_step.batch }}"]
          loop_control:
            loop_var: _device_plugin_batch
          when: _gpu_step.takes_turn and _gpu_step.serving

        - name: Install and prove the plugin
          ansible.builtin.import_tasks: plugin.yml

        - name: Report  # noqa: run-once[task]
          gpuops.nvidia.gpu_run:
            state: ended
            operation: device_plugin
            plan: "{{ _gpu_planned }}"
            checks: "{{ gpu_checks }}"
            report_dir: "{{ gpu_report_dir }}"
          run_once: true

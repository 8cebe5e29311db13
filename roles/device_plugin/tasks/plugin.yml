---
- name: Prove the runtimes that needed no change
  block:
    - name: Prove the runtime of a node that offers no GPUs yet
      gpuops.nvidia.gpu_node_service:
        cluster: "{{ _gpu_cluster }}"
        node: "{{ _gpu_step.node }}"
        proof: "{{ _device_plugin_proof }}"
        state: runtime-proven
      when: _gpu_step.action == 'verify' and _gpu_step.resources | length == 0
  rescue:
    - name: Note the failure
      ansible.builtin.import_tasks: failed.yml

- name: Deploy the release or the DaemonSet  # noqa: run-once[task]
  gpuops.nvidia.gpu_device_plugin:
    state: deployed
    plan: "{{ _gpu_planned }}"
  run_once: true

- name: Prove the plugin
  block:
    - name: Label the node, count its GPUs, and run a pod on one
      gpuops.nvidia.gpu_device_plugin:
        state: proven
        host: "{{ inventory_hostname }}"
        plan:
          daemonset: "{{ _gpu_planned.daemonset }}"
          hosts: "{{ {inventory_hostname: _gpu_step} }}"
      when: _gpu_step.action != 'skip'
  rescue:
    - name: Note the failure
      ansible.builtin.import_tasks: failed.yml

---
- name: Take the node's turn
  become: true
  module_defaults:
    gpuops.nvidia.gpu_node_service:
      cluster: "{{ _device_plugin_cluster }}"
      node: "{{ _gpu_step.node }}"
      operation: device_plugin
      pace: "{{ _gpu_planned_pace }}"
      proof: "{{ _device_plugin_proof }}"
      goal: "{{ _gpu_step.goal_of_turn }}"
  block:
    - name: Ask whether the node may start
      gpuops.nvidia.gpu_run:
        state: admitted
        node: "{{ _gpu_step.node }}"
        deadline: "{{ _gpu_planned.deadline }}"
        in_flight: "{{ not _gpu_step.serving }}"
      register: _device_plugin_turn

    - name: Change the runtime
      when: _device_plugin_turn.admitted
      block:
        - name: Fetch what the node needs while it still serves
          ansible.builtin.import_tasks: fetch.yml
          when: _gpu_step.serving

        - name: Cordon and drain the node
          gpuops.nvidia.gpu_node_service:
            state: drained

        - name: Install the toolkit
          gpuops.nvidia.nvidia_container_toolkit:
            version: "{{ device_plugin_toolkit_version }}"

        - name: Make it the default runtime
          gpuops.nvidia.container_runtime:
            state: default

        - name: Prove that the runtime gives a pod the GPUs
          gpuops.nvidia.gpu_node_service:
            state: runtime-proven

        - name: Put the node back in service
          gpuops.nvidia.gpu_node_service:
            state: in-service
            outcome: runtime-set
  rescue:
    - name: Note the failure
      ansible.builtin.import_tasks: failed.yml

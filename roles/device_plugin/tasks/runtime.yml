---
- name: Take the node's turn
  become: true
  environment:
    GPUOPS_NVIDIA_TURN: "{{ _gpu_planned.token }}"
  module_defaults:
    gpuops.nvidia.gpu_run: "{{ _gpu_in_turn }}"
    gpuops.nvidia.gpu_node_service:
      cluster: "{{ _gpu_cluster }}"
      node: "{{ _gpu_step.node }}"
      operation: device_plugin
      pace: "{{ _gpu_planned_pace }}"
      proof: "{{ _device_plugin_proof }}"
      goal: "{{ _gpu_step.goal_of_turn }}"
  block:
    - name: Ask whether the node may start
      gpuops.nvidia.gpu_run:
        state: admitted
        deadline: "{{ _gpu_planned.deadline }}"
        in_flight: "{{ not _gpu_step.serving }}"
      register: _device_plugin_turn

    - name: Change the runtime
      when: _device_plugin_turn.admitted
      block:
        - name: Begin the turn
          ansible.builtin.import_role:
            name: gpuops.nvidia.gpu
            tasks_from: begin_turn

        - name: Fetch what the node needs while it still serves
          ansible.builtin.import_tasks: fetch.yml
          when: _gpu_step.serving

        - name: Cordon and drain the node
          gpuops.nvidia.gpu_node_service:
            state: drained

        - name: Install the toolkit
          gpuops.nvidia.nvidia_container_toolkit:
            version: "{{ device_plugin_toolkit_version }}"

        - name: Keep the node drained
          ansible.builtin.import_role:
            name: gpuops.nvidia.gpu
            tasks_from: keep_drained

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

        - name: End the turn
          ansible.builtin.import_role:
            name: gpuops.nvidia.gpu
            tasks_from: end_turn
  rescue:
    - name: Note the failure
      ansible.builtin.import_tasks: failed.yml

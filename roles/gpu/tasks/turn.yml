---
# One node's turn, in every operation. _gpu_work names the operation's own task files.
- name: Wait for the turn
  ansible.builtin.import_tasks: wait.yml

- name: Take the turn
  when: _gpu_admission.admitted
  become: true
  vars:
    _gpu_work: "{{ _gpu_tried.work }}"
    _gpu_hooked: "{{ _gpu_tried }}"
  block:
    - name: Fetch and try what the node needs while it still serves
      gpuops.nvidia.gpu_run:
        state: tried
      register: _gpu_tried

    - name: Ready the host while it still serves
      ansible.builtin.include_tasks: "{{ _gpu_work.serving }}.yml"
      when: _gpu_work.serving | length > 0

    - name: Run the hook before_drain
      ansible.builtin.include_tasks: hook.yml
      vars:
        _gpu_hook: before_drain
      when: _gpu_hook in _gpu_hooked.hooks

    - name: Work on the node
      ansible.builtin.import_tasks: out_of_service.yml
      when: _gpu_tried.goes_on
  rescue:
    - name: Note the failure, so that no other node starts
      gpuops.nvidia.gpu_run:
        state: failed
        cause: &cause >-
          {{ ansible_failed_task.name }}: {{ 'no_log hides why.' if ansible_failed_result['_ansible_no_log'] | default(false)
          or ansible_failed_task.no_log | default(false) is truthy else ansible_failed_result.msg | default('') }}
        go_back: "{{ ansible_failed_result.go_back | default(false) }}"
      register: _gpu_failure

    - name: Run the hook on_failure, whose own failure changes nothing
      ansible.builtin.include_tasks:
        file: hook.yml
        apply:
          ignore_errors: true
          ignore_unreachable: true
      vars:
        _gpu_hooked: "{{ _gpu_failure }}"
        _gpu_hook: on_failure
      when: _gpu_hook in _gpu_hooked.hooks

    - name: Go back, if that is wanted
      vars:
        _gpu_hooked: "{{ _gpu_failure }}"
      block:
        - name: Follow a node that was released with the user's hook
          ansible.builtin.include_tasks: after_return.yml
          when: _gpu_failure.released

        - name: Take the node back
          ansible.builtin.include_tasks: out_of_service.yml
          vars:
            _gpu_work: "{{ _gpu_failure.work }}"
            _gpu_going_back: true
          when: _gpu_failure.work is defined
      rescue:
        - name: Note that going back has failed, too
          gpuops.nvidia.gpu_run:
            state: failed
            cause: *cause
            may_go_back: false

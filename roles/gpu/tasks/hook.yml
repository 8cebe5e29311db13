---
- name: Run the user's hook
  ansible.builtin.include_tasks:
    file: "{{ _gpu_hook_file }}"
    apply:
      become: false
  loop: "{{ _gpu_hooked.hooks[_gpu_hook] }}"
  loop_control:
    loop_var: _gpu_hook_file
  vars:
    gpu_turn: "{{ _gpu_hooked.turn | combine({'hook': _gpu_hook}) }}"

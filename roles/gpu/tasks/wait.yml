---
- name: Wait until the node is next
  gpuops.nvidia.gpu_run:
    state: admitted
    in_order: "{{ _gpu_slides is defined }}"
  register: _gpu_admission

- name: Wait on
  ansible.builtin.include_tasks: wait.yml
  when: _gpu_admission.ask_again

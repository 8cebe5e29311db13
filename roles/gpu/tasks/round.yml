---
- name: Finish the nodes that have their turn from an earlier run
  ansible.builtin.include_tasks: turn.yml
  when: 0 in _gpu_batches

# Under the linear strategy, hosts that include a file with the same item go through it together, and the others wait.
- name: Take the other nodes
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ _gpu_batches | select }}"
  loop_control:
    loop_var: _gpu_batch

---
- name: Finish the nodes that have their turn from an earlier run
  ansible.builtin.include_tasks: turn.yml
  when: 0 in _gpu_batches

# Under the linear strategy, hosts that include a file with the same item go through it together, and the others wait.
# The items of one loop come in any order.
- name: Finish the nodes that are out of service without a turn
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ _gpu_batches | select('lt', 0) }}"
  loop_control:
    loop_var: _gpu_batch

- name: Take the first nodes, whose turn the others may rest on
  ansible.builtin.include_tasks: turn.yml
  when: 1 in _gpu_batches

- name: Take the other nodes
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ _gpu_batches | select('gt', 1) }}"
  loop_control:
    loop_var: _gpu_batch

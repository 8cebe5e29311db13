---
- name: Cordon and drain the node, unless the run has stopped meanwhile
  gpuops.nvidia.gpu_run:
    state: drained
  register: _gpu_drained

- name: Run the hook while_drained
  ansible.builtin.include_tasks: hook.yml
  vars:
    _gpu_hook: while_drained
  when: _gpu_hook in _gpu_hooked.hooks and _gpu_drained.is_empty | default(false) and not _gpu_going_back | default(false)

- name: Work on the drained host
  ansible.builtin.include_tasks: "{{ _gpu_work.drained }}.yml"
  when: _gpu_drained.goes_on and _gpu_work.drained | length > 0

- name: Prove the GPUs, and put the node back in service
  gpuops.nvidia.gpu_run:
    state: in-service
    facts: "{{ _gpu_patched if _gpu_work.request is defined else _gpu_reread.ansible_facts.nvidia_driver | default({}) }}"
  when: _gpu_drained.goes_on

- name: Tidy up the host
  ansible.builtin.include_tasks: "{{ _gpu_work.returned }}.yml"
  when: _gpu_drained.goes_on and _gpu_work.returned | length > 0

- name: End the turn on the host
  gpuops.nvidia.gpu_run:
    state: over
  when: (_gpu_work.serving ~ _gpu_work.drained ~ _gpu_work.returned) | length > 0

- name: Follow the node's return with the user's hook
  ansible.builtin.include_tasks: after_return.yml
  when: _gpu_hooked.hooks.after_return is defined

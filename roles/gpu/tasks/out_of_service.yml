---
- name: Cordon and drain the node, unless the run has stopped meanwhile
  gpuops.nvidia.gpu_run:
    state: drained
  register: _gpu_drained

- name: Work on the drained host
  ansible.builtin.include_tasks: "{{ _gpu_work.drained }}.yml"
  when: _gpu_drained.goes_on and _gpu_work.drained | length > 0

- name: Prove the GPUs, and put the node back in service
  gpuops.nvidia.gpu_run:
    state: in-service
    facts: "{{ _gpu_reread.ansible_facts.nvidia_driver | default({}) }}"
  when: _gpu_drained.goes_on

- name: Tidy up the host
  ansible.builtin.include_tasks: "{{ _gpu_work.returned }}.yml"
  when: _gpu_drained.goes_on and _gpu_work.returned | length > 0

- name: End the turn on the host
  gpuops.nvidia.gpu_run:
    state: over
  when: _gpu_work.drained | length > 0 or _gpu_work.serving | length > 0

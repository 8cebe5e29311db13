---
# A whole run within the caller's play. playbooks/_run.yml has the same steps, in plays that let the turns slide.
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Begin
  ansible.builtin.import_tasks: begin.yml

- name: Work through the first round
  ansible.builtin.import_tasks: round.yml

- name: Continue
  ansible.builtin.import_tasks: continue.yml

- name: Work through the second round
  ansible.builtin.import_tasks: round.yml

- name: End
  ansible.builtin.import_tasks: end.yml

---
# For both before_drain and after_return. Set alertmanager_url. A node that fails stays silenced for two hours at most.
- name: Silence the node for its turn
  delegate_to: localhost
  vars:
    silence_matchers: [{name: node, value: "{{ gpu_turn.node }}", isRegex: false, isEqual: true}]
  block:
    - name: List the silences
      ansible.builtin.uri:
        url: "{{ alertmanager_url }}/api/v2/silences"
      register: silences

    # Also before the drain, since a hook can run twice.
    - name: End ours for this node
      ansible.builtin.uri:
        url: "{{ alertmanager_url }}/api/v2/silence/{{ item }}"
        method: DELETE
      loop: >-
        {{ silences.json | selectattr('createdBy', 'eq', 'gpuops.nvidia') | selectattr('matchers', 'eq', silence_matchers)
           | rejectattr('status.state', 'eq', 'expired') | map(attribute='id') }}

    - name: Add one
      ansible.builtin.uri:
        url: "{{ alertmanager_url }}/api/v2/silences"
        method: POST
        body_format: json
        body:
          matchers: "{{ silence_matchers }}"
          startsAt: "{{ '%Y-%m-%dT%H:%M:%SZ' | strftime(utc=true) }}"
          endsAt: "{{ '%Y-%m-%dT%H:%M:%SZ' | strftime(now().timestamp() + 7200, utc=true) }}"
          createdBy: gpuops.nvidia
          comment: "{{ gpu_turn.operation }}"
      when: gpu_turn.hook == 'before_drain'

---
# For before_drain, after_return or on_failure. Set chat_webhook_url: Slack, Mattermost and Google Chat take this body.
- name: Tell the chat
  ansible.builtin.uri:
    url: "{{ chat_webhook_url }}"
    method: POST
    body_format: json
    body:
      text: "{{ gpu_turn.operation }}, {{ gpu_turn.node }}: {{ gpu_turn.hook }} {{ gpu_turn.error | default('') | replace('<', '&lt;') }}"
  delegate_to: localhost
  no_log: true  # the address is a secret
  failed_when: false  # a chat that is down holds no node up

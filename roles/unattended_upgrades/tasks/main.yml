---
- name: Keep unattended-upgrades off the NVIDIA driver
  gpuops.nvidia.apt_blacklist:
    patterns: "{{ unattended_upgrades_patterns or omit }}"
    replace_nvidia: true
    extra_patterns: "{{ unattended_upgrades_extra_patterns if unattended_upgrades_state == 'present' else [] }}"
    withhold_kernel: "{{ unattended_upgrades_withhold_kernel }}"
    state: "{{ unattended_upgrades_state }}"
  register: _unattended_upgrades_blacklist

- name: Say which updates are withheld
  ansible.builtin.debug:
    msg: "{{ _unattended_upgrades_blacklist.msg }}"

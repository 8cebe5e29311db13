---
unattended_upgrades_patterns: []
unattended_upgrades_extra_patterns: []
unattended_upgrades_withhold_kernel: auto
unattended_upgrades_state: present

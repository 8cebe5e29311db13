---
_gpu_on_hosts: "{{ _gpu_operation | default('') not in ['install', 'driver_groups', 'upgrade_driver'] }}"
_gpu_confirm: >-
  {{ device_plugin_confirm if _gpu_operation | default('') == 'device_plugin'
     else gpu_confirm if _gpu_on_hosts else gpu_operator_confirm }}

_gpu_acting: "{{ _gpu_confirm | default(false, true) | bool and not ansible_check_mode and _gpu_plan_only is undefined }}"
_gpu_hosts: "{{ dict(ansible_play_batch | product([true])) | dict2items('name', 'stored') }}"

# The engine leaves these on localhost, where every play can see them.
_gpu_this_run: "{{ hostvars['localhost'].ansible_facts._gpu_run }}"
_gpu_batches: "{{ hostvars['localhost'].ansible_facts._gpu_round.batches[inventory_hostname] | default([]) }}"

# All that the proof of a patch needs of the facts, which spares the drained node a reading.
_gpu_patched: >-
  {{ {'boot_id': host_patch_verified.boot_id, 'kernel': {'running': host_patch_verified.kernel},
      'versions': {'loaded': host_patch_verified.driver}} if host_patch_verified.boot_id is defined else {} }}

---
- name: Refuse before anything changes
  gpuops.nvidia.nvidia_driver_purge: &purge
    components: "{{ _host_driver_purge_input.turn.components | default(host_driver_purge_components) }}"
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    release_holds: "{{ host_driver_purge_release_holds }}"
    require_drained: "{{ host_driver_purge_require_drained }}"
    allow_host_processes: "{{ _host_driver_purge_input.turn.allow_host_processes | default(host_driver_purge_allow_host_processes) }}"
    require_runtime_reset: false  # the next task sees to that
    boot_id: "{{ _host_driver_purge_input.turn.boot_id | default(host_driver_purge_boot_id) }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout }}"
  check_mode: true
  diff: false
  changed_when: false
  register: _host_driver_purge_preflight

- name: Secure the way back, which a run has done already
  ansible.builtin.import_tasks: save.yml
  when:
    - _host_driver_purge_input.turn is falsy and host_driver_purge_snapshot | bool
    - _host_driver_purge_preflight.packages is truthy or _host_driver_purge_preflight.runfile is truthy
    - not _host_driver_purge_preflight.resumed

- name: Reset the container runtime and prove that it works
  gpuops.nvidia.container_runtime:
    state: absent
    default_handler: "{{ host_driver_purge_default_handler or omit }}"
  when: _host_driver_purge_preflight.reset_runtime

- name: Prove the runtime before the toolkit goes
  when: _host_driver_purge_preflight.reset_runtime and _host_driver_purge_preflight.packages | length > 0
  block:
    - name: Prove that the kubelet still starts a plain pod
      gpuops.nvidia.gpu_run:
        state: runtime-proven
      when: _host_driver_purge_input.turn is truthy

    - name: Run the caller's own proof of the runtime
      ansible.builtin.include_tasks: "{{ host_driver_purge_runtime_proof }}"
      when: host_driver_purge_runtime_proof | length > 0

- name: Stop the daemons, block nouveau and nova, purge, and rebuild the initramfs
  gpuops.nvidia.nvidia_driver_purge: *purge
  register: host_driver_purge_result

- name: Reboot
  gpuops.nvidia.host_reboot:
    boot_id: "{{ host_driver_purge_result.boot_id }}"
    timeout: "{{ host_driver_purge_reboot_timeout }}"
  when: host_driver_purge_result.reboot_required

- name: Prove that nothing is left, and that a driver that stays works
  gpuops.nvidia.nvidia_driver_purge:
    operation: verify
    components: "{{ host_driver_purge_components }}"
    verify_timeout: "{{ host_driver_purge_verify_timeout }}"
  when: _host_driver_purge_input.turn is falsy  # a migration asks for this proof itself

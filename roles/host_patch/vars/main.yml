---
# A run of `patch` gives its own, as they were planned.
_host_patch_asked:
  scope: "{{ gpu_patch_scope | default('security', true) }}"
  packages: "{{ gpu_patch_packages | default([], true) }}"
  version: "{{ gpu_host_driver_version | default('', true) | string | trim }}"
  kernel: ""
_host_patch_request: "{{ _host_patch_planned | default(_host_patch_asked) }}"

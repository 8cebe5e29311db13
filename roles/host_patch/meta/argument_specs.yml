---
argument_specs:
  main:
    short_description: Patch a drained GPU host, and reboot it if need be
    description:
      - Downloads, compiles the module as a trial, installs, boots the new kernel once, proves the driver, and only then
        makes that kernel the default.
      - It follows C(gpu_patch_scope), C(gpu_patch_packages), C(gpu_host_driver_version), C(gpu_on_failure),
        C(gpu_allow_host_processes), C(gpu_waive), and the timeouts of P(gpuops.nvidia.host_driver_purge#role).
    options: {}

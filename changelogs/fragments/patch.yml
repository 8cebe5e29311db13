---
major_changes:
  - >-
    The playbook ``patch``, the role ``host_patch`` and the module ``nvidia_host_patch`` bring kernel and security updates
    onto GPU nodes in turn. A kernel is booted only with a module that matches the libraries, and under GRUB it becomes
    the default only after the GPU proof.
minor_changes:
  - diagnose - counts the security fixes that ``prepare`` or a snapshot withholds, and notes a pending reboot.
  - repair - installs the kernel's headers where DKMS lacks them.
  - rollback - makes the snapshot's own kernel GRUB's default where the saved driver doesn't fit a newer one.
  - AWX - a template for ``patch``, and a nightly schedule that is off until you set ``awx_patch_enabled``.
bugfixes:
  - repair - a change of version is no longer refused for ``nvlsm``, whose versions aren't the driver's.

---
minor_changes:
  - >-
    ``migrate``, ``upgrade_driver``, ``install`` and ``driver_groups`` try each node before its cordon. The operator's
    DaemonSets must exist with the images that it pulls, the driver image must get the kernel's headers, and the GPU proof
    must pass. ``gpu_waive`` takes ``kernel-headers-unavailable`` and ``proof-fails-already`` for the last two.
  - >-
    The GPU proof also runs NVIDIA's CUDA sample, from the operator's validator image. Without an operator it tries
    ``nvcr.io/nvidia/gpu-operator``, and does without if that can't be pulled. ``cuda-proof-failed`` in ``gpu_waive``
    leaves it out. ``device_plugin`` now heeds ``gpu_operator_registry_mirrors`` for its test images.
breaking_changes:
  - >-
    ``gpu_operator_timeout`` and ``host_driver_purge_reboot_timeout`` default to 3600 seconds, and so do the ``timeout`` of
    ``host_reboot`` and that of the modules' ``proof``. A healthy node could reach the earlier 1200. Set them to keep it.
bugfixes:
  - >-
    ``migrate`` pulls the driver image before it fences a node or installs the operator, and a plan says that it hasn't
    tried the image.
  - >-
    A GPU node that NFD can't label is refused as ``system-labels-missing``. The operator could take the operating system
    from it, and leave a purged node without a driver.
  - The driver image that is pulled ahead has the operator's own tag on Rocky, RHEL and Oracle Linux.
  - A pull ends early only when the registry says "not found" or "denied". The kubelet may retry any other failure.
  - A broken toolkit, a missing runtime handler and a failed MIG layout end the wait early, and are named as the cause.
  - The host's apt lists no longer refuse a migration for want of headers that the driver image may well get.

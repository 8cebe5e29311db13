---
minor_changes:
  - >-
    ``diagnose`` has the layer ``hardware``: ECC errors, row remaps, retired pages, the driver's recovery action, Xids and SXids,
    NVLinks, the fabric, slowdowns, and GPUs that are off the bus or have no PCI address space.
  - >-
    ``nvidia_driver_facts`` returns each GPU's ``serial`` and ``health``, and ``kernel_lines``, ``module_blocks`` and ``inotify``.
    Under ``runtime`` it has the toolkit's config and the cgroup drivers.
  - >-
    ``diagnose`` reads ``modprobe.d``, the kernel's command line, the toolkit's ``config.toml``, the cgroup drivers and the MIG
    layout, and names exhausted inotify limits.
  - A plan names a node whose hardware is faulty already. ``repair`` reboots a host-driver node for the faults that a reboot cures.
  - >-
    A node that serves its GPUs by DRA is healthy without a device plugin, and the operations refuse it as ``node-uses-dra``.
    Where NVIDIA's DRA driver is installed, apply the RBAC example again, for the right to list ResourceSlices.
  - "``diagnose`` on a large cluster and ``nvidia_driver_facts`` take less time."
bugfixes:
  - >-
    Findings no longer state a guess as their cause, such as the driver for a crashing plugin, a reload of systemd for
    ``NVML: Unknown Error``, or Secure Boot for a module that isn't loaded.
  - From a pod's log, the first error is quoted in place of the last lines.
  - >-
    Why a container couldn't start, such as a driver mismatch, is also named during its ``CrashLoopBackOff``, when only
    the kubelet's delay was quoted.
breaking_changes:
  - >-
    A turn fails on a hardware fault that wasn't there before its drain. To let such a node serve, add
    ``hardware-fault-after-turn`` to ``gpu_waive``.
  - >-
    ``gpu-lost`` and ``gpu-hardware-fault`` belong to the layer ``hardware``, and no longer to ``driver``. CUDA's
    ``system not yet initialized`` in a log gives ``fabric-not-ready``, and no longer ``fabric-manager-stopped``.
  - >-
    On the operator's nodes, ``smi`` in the facts has the answer of the operator's ``nvidia-smi``, where its status was ``absent``.
    Use ``install_method`` to tell whose driver it is.

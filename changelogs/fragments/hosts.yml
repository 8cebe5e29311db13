minor_changes:
  - nvidia_driver_facts - ``gpu_pods`` names the pods that hold a GPU open.
bugfixes:
  - >-
    migrate, host_driver_purge - a node now reboots also when only its container toolkit is removed, as with
    ``gpu_driver_owner=host``, and its driver must come back. Pods of DaemonSets that the removed runtime had started
    could no longer be stopped, and ran twice after a restart of containerd. Drain and reboot any node that you migrated
    this way and that hasn't rebooted since.
  - >-
    migrate, repair, upgrade_driver - the plan refuses a DaemonSet's pod or a static pod that holds a GPU open without
    requesting one, where it would stop the work on the drained node. A standalone dcgm-exporter stops only a restart of
    the operator's driver.
  - >-
    container_runtime - on k3s and RKE2, the config file is found through ``--config``, ``-c``, ``K3S_CONFIG_FILE`` and
    ``RKE2_CONFIG_FILE``. A default runtime of NVIDIA's that no file explains is refused.
  - >-
    prepare - kernel updates are also withheld where DKMS would get no headers for a new kernel, and where the module is
    built without DKMS. The output names the package that would free them. Run ``prepare`` again.
  - >-
    upgrade_driver, install, driver_groups - operands that are older than a node's new driver are restarted. Under operator
    v26.7.0 they could go on naming the old driver's libraries, and no GPU pod started.
  - >-
    rollback - a standalone release that stayed for its NFD gets GFD's rights back. GFD crashed, and the nodes lost its labels.
  - A drain leaves the operator in place if the run may cordon every node that could take it.

---
minor_changes:
  - >-
    Every playbook that reads the hosts now reads and rehearses each in a single task, which takes far less of the
    controller's time. The facts ``host_driver_purge_rehearsal``, ``host_driver_purge_restore_rehearsal`` and
    ``host_driver_purge_repair_rehearsal`` are set by the role's own entry points only.

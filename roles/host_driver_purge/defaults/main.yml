---
host_driver_purge_components: [driver, toolkit]
host_driver_purge_allow_removal: []
host_driver_purge_release_holds: false
host_driver_purge_require_drained: true
host_driver_purge_allow_host_processes: false
host_driver_purge_default_handler: ""
host_driver_purge_runtime_proof: ""
host_driver_purge_boot_id: ""
host_driver_purge_lock_timeout: 600
host_driver_purge_reboot_timeout: 3600
host_driver_purge_verify_timeout: 120
host_driver_purge_snapshot: true
host_driver_purge_refresh_snapshot: false
host_driver_purge_force_reboot: false
host_driver_purge_target_version: ""

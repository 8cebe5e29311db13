---
argument_specs:
  main:
    short_description: Remove the host's NVIDIA driver and container toolkit from a drained node
    description:
      - Takes a snapshot, resets the container runtime, purges, rebuilds the initramfs, reboots, and proves that nothing
        is left.
    options:
      host_driver_purge_components: &components
        description: What leaves the host. With V(toolkit) alone nouveau isn't blocked. The host reboots either way.
        type: list
        elements: str
        choices: [driver, toolkit]
        default: [driver, toolkit]
      host_driver_purge_allow_removal: &allow_removal
        description: Exact names of further packages that may go because they depend on the driver.
        type: list
        elements: str
        default: []
      host_driver_purge_release_holds: &release_holds
        description: Whether packages on hold may be removed. A restore puts the holds back.
        type: bool
        default: false
      host_driver_purge_require_drained: &require_drained
        description: Refuse while any process but NVIDIA's daemons holds a GPU open.
        type: bool
        default: true
      host_driver_purge_allow_host_processes: &allow_host_processes
        description: Whether processes outside Kubernetes may hold a GPU open, so that only pods are refused.
        type: bool
        default: false
      host_driver_purge_default_handler: &default_handler
        description: The runtime handler that becomes the default in place of NVIDIA's. If empty, the earlier one.
        type: str
        default: ""
      host_driver_purge_snapshot: &snapshot
        description: Whether to take a snapshot first. With V(false) there is no way back.
        type: bool
        default: true
      host_driver_purge_runtime_proof:
        description: A task file that runs between the runtime's reset and the purge, such as to start a container.
        type: str
        default: ""
      host_driver_purge_boot_id: &boot_id
        description: If not empty, refuse on a host with another boot ID.
        type: str
        default: ""
      host_driver_purge_lock_timeout: &lock_timeout
        description: Seconds to wait for apt's lock.
        type: int
        default: 600
      host_driver_purge_reboot_timeout: &reboot_timeout
        description: Seconds to wait for the host after its reboot.
        type: int
        default: 3600
      host_driver_purge_verify_timeout: &verify_timeout
        description: Seconds that the driver and Fabric Manager get to come up.
        type: int
        default: 120

  rehearse:
    short_description: Say what save and main would do or refuse, in host_driver_purge_rehearsal
    description: Changes nothing, so the node may serve meanwhile.
    options:
      host_driver_purge_components: *components
      host_driver_purge_allow_removal: *allow_removal
      host_driver_purge_release_holds: *release_holds
      host_driver_purge_default_handler: *default_handler

  save:
    short_description: Take the snapshot, on a node that may still serve
    description: Secures the packages, holds and files that C(restore) needs.
    options:
      host_driver_purge_components: *components
      host_driver_purge_allow_removal: *allow_removal
      host_driver_purge_lock_timeout: *lock_timeout
      host_driver_purge_refresh_snapshot:
        description: Whether to replace an existing snapshot if the host has a whole driver and differs from it.
        type: bool
        default: false

  rehearse_restore:
    short_description: Say what restore would do or refuse, in host_driver_purge_restore_rehearsal
    description: Changes nothing, so the node may serve meanwhile.
    options:
      host_driver_purge_allow_removal: *allow_removal

  restore:
    short_description: Return a drained node to its snapshot, without a network
    description: Needs the snapshot that C(save) took.
    options:
      host_driver_purge_allow_removal: *allow_removal
      host_driver_purge_boot_id: *boot_id
      host_driver_purge_lock_timeout: *lock_timeout
      host_driver_purge_reboot_timeout: *reboot_timeout
      host_driver_purge_verify_timeout: *verify_timeout
      host_driver_purge_force_reboot:
        description: Whether to reboot even if nothing on the host had to change.
        type: bool
        default: false

  discard:
    short_description: Delete the snapshot and lift its pause of kernel upgrades
    description: After this, C(restore) has nothing to return to.
    options: {}

  rehearse_repair:
    short_description: Say what version, or without a target rebuild, would do, in host_driver_purge_repair_rehearsal
    description: Changes nothing, so the node may serve meanwhile.
    options:
      host_driver_purge_target_version: &target_version
        description: The full driver version to move to, as a quoted string.
        type: str
        default: ""
      host_driver_purge_allow_removal: *allow_removal
      host_driver_purge_release_holds: *release_holds

  version:
    short_description: Move the packaged driver and Fabric Manager of a drained node to another version
    description: Takes a snapshot first, in place of the one from an earlier change of version.
    options:
      host_driver_purge_snapshot: *snapshot
      host_driver_purge_target_version: *target_version
      host_driver_purge_allow_removal: *allow_removal
      host_driver_purge_release_holds: *release_holds
      host_driver_purge_require_drained: *require_drained
      host_driver_purge_allow_host_processes: *allow_host_processes
      host_driver_purge_boot_id: *boot_id
      host_driver_purge_lock_timeout: *lock_timeout
      host_driver_purge_reboot_timeout: *reboot_timeout
      host_driver_purge_verify_timeout: *verify_timeout

  rebuild:
    short_description: Give the next kernel of a drained node a matching module and initramfs, and reboot into it
    description: The driver's version stays as it is.
    options:
      host_driver_purge_require_drained: *require_drained
      host_driver_purge_allow_host_processes: *allow_host_processes
      host_driver_purge_boot_id: *boot_id
      host_driver_purge_lock_timeout: *lock_timeout
      host_driver_purge_reboot_timeout: *reboot_timeout
      host_driver_purge_verify_timeout: *verify_timeout

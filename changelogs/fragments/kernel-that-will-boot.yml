---
bugfixes:
  - migrate, repair - a node whose next kernel would get no module from its snapshot is refused with
    ``rollback-no-module`` before it is cordoned. That used to show only in the rollback.
  - rollback, repair - a driver that DKMS must compile for the next kernel is compiled as a trial before the drain. A
    kernel that is too new for the driver, but isn't the one that boots, no longer leaves dpkg half configured.
  - host_driver_purge - the block of nouveau and nova now reaches the generic initramfs that dracut makes on Debian 13.
  - migrate, repair - a read-only ``/boot`` or ``update_initramfs=no``, with which the initramfs silently stayed as it
    was, is refused with ``initramfs-read-only``.
  - nvidia_driver_facts - kernels are ordered as ``linux-version`` orders them, so ``6.12.115+deb13.1`` counts as newer
    than ``6.12.115+deb13``. An initramfs from dracut is searched for an old module too.

"""The role host_driver_purge on a machine that really boots."""

import pytest

from vm import driver

pytestmark = [pytest.mark.vm, pytest.mark.slow]


def driver_packages(guest):
    return {name: found for name, found in guest.packages().items() if "nvidia" in name}


def test_a_purge_and_a_restore(guest, old):
    settings, packages = guest.grub_settings(), guest.packages()
    assert guest.working_driver() == driver.VERSION

    guest.role("host_driver_purge")

    assert guest.booted() == [old, old]
    assert "nvidia" not in guest.sh("lsmod; dkms status; find /lib/modules/ -name '*.ko*'")
    assert driver_packages(guest) == {}

    guest.role("host_driver_purge", "restore")

    assert guest.booted() == [old, old, old]
    assert guest.working_driver() == driver.VERSION
    assert guest.packages() == packages
    assert guest.grub_settings() == settings


def test_after_a_patch_the_restore_boots_the_kernel_of_the_snapshot(guest, old, new):
    saved = driver_packages(guest)
    driver.break_build(guest, new)
    guest.role("host_driver_purge")

    guest.role("host_patch")

    assert guest.booted() == [old, old, new]
    assert driver_packages(guest) == {}

    guest.role("host_driver_purge", "restore")

    assert guest.booted() == [old, old, new, old]
    assert guest.working_driver() == driver.VERSION
    assert driver_packages(guest) == saved
    assert guest.sh("dpkg --audit") == ""

    guest.reboot()
    assert guest.booted()[-1] == old
    assert guest.working_driver() == driver.VERSION

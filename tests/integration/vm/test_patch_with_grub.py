"""The role host_patch on a machine that really boots."""

import pytest

from vm import driver

pytestmark = [pytest.mark.vm, pytest.mark.slow]


def test_the_new_kernel_is_tried_once_and_then_kept(guest, old, new):
    settings = guest.grub_settings()
    assert guest.working_driver() == driver.VERSION

    guest.role("host_patch")

    assert guest.booted() == [old, new]
    trial = guest.boots()[-1]
    assert old in trial.default and not trial.once
    assert guest.working_driver() == driver.VERSION
    assert guest.grub_settings() == settings
    packages = guest.packages()
    assert packages[f"linux-image-{old}"][0] == "installed"
    assert guest.sh(f"modinfo -k {old} -F version nvidia") == driver.VERSION

    guest.reboot()
    assert guest.boots()[-1] == (new, "0", "")
    assert guest.working_driver() == driver.VERSION

    assert guest.role("host_patch").changed == 0
    assert guest.booted() == [old, new, new]
    assert guest.packages() == packages


def test_a_module_that_does_not_build_keeps_the_old_kernel(guest, old, new):
    settings, packages = guest.grub_settings(), guest.packages()

    driver.break_build(guest, new)
    output = guest.role("host_patch", succeeds=False).output

    assert "a trial build" in output and "dropped-by-this-kernel.h" in output
    assert guest.packages() == packages
    assert guest.booted() == [old]

    driver.break_build(guest, new, under="/var/lib/dkms")  # the trial builds elsewhere
    output = guest.role("host_patch", succeeds=False).output

    assert "a trial build" not in output
    assert f" status unpacked linux-image-{new}:" in guest.sh("cat /var/log/dpkg.log")
    assert guest.booted() == [old]
    assert guest.packages() == packages
    assert guest.sh("dpkg --audit") == ""
    assert guest.grub_settings() == settings

    guest.reboot()
    assert guest.booted() == [old, old]
    assert guest.working_driver() == driver.VERSION


def test_a_boot_that_fails_its_proof_is_ended_by_a_reset_or_a_rollback(guest, old, new):
    settings, packages = guest.grub_settings(), guest.packages()
    driver.break_loading(guest, new)

    output = guest.role("host_patch", succeeds=False).output

    assert "The host driver doesn't work" in output
    assert guest.booted() == [old, new]
    assert guest.working_driver() is None

    guest.reset()
    assert guest.booted() == [old, new, old]
    assert guest.working_driver() == driver.VERSION

    assert "didn't start or stay" in guest.role("host_patch", succeeds=False).output
    assert (guest.booted(), guest.packages()) == ([old, new, old], packages)

    output = guest.role("host_patch", succeeds=False, gpu_on_failure="rollback").output

    assert "The host driver doesn't work" in output
    assert guest.booted() == [old, new, old, new, old]
    assert guest.working_driver() == driver.VERSION
    assert guest.packages() == packages
    assert guest.grub_settings() == settings
    assert guest.sh("grub-editenv list | grep '^next_entry=.' || true") == ""
    assert new not in guest.sh("cat /boot/grub/grub.cfg")

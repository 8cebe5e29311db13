"""A purge that was refused goes through once the user has done as the remedies say."""

import re

from lab import packages
from lab.debs import Deb

SMALL_BOOT = "mount -t tmpfs -o size=1m tmpfs /boot; head -c 600000 /dev/zero >/boot/initrd.img-6.8.0-40-generic"


def test_a_purge_goes_through_after_the_remedies(host):
    stray = Deb("vendor-gpu", "1", files=packages.driver_files("570.172.08"))
    host.install(
        [Deb("nvidia-utils-470", "470.86-1"), Deb("trainer", "1", "nvidia-utils-470"), stray, Deb("torn", "1")]
    )
    host.sh("apt-mark hold nvidia-utils-470; dpkg --unpack /srv/repository/1/torn_*.deb")

    elsewhere = host.purge(fails=True, boot_id="00000000-1111-4222-8333-000000000001")
    refusal = host.purge(fails=True, before=SMALL_BOOT)

    found = {problem["id"]: problem for problem in (*elsewhere["problems"], *refusal["problems"])}
    assert sorted(found) == [
        "boot-id-mismatch",
        "collateral-removal",
        "disk-space",
        "dpkg-broken",
        "driver-leftovers",
        "packages-held",
    ]
    for command in re.findall("`(.*?)`", found["dpkg-broken"]["fix"]):
        host.sh(command)
    assert "`dpkg -S PATH`" in found["driver-leftovers"]["fix"]
    host.sh(f"dpkg --purge $(dpkg -S {found['driver-leftovers']['evidence'][0]} | cut -d: -f1)")
    assert "release_holds=true" in found["packages-held"]["fix"]
    assert "allow_removal" in found["collateral-removal"]["fix"]
    assert "Free space in /boot" in found["disk-space"]["fix"]
    its_boot = found["boot-id-mismatch"]["evidence"][-1].removeprefix("found ")
    before = host.packages()

    host.purge(release_holds=True, allow_removal=["trainer"], boot_id=its_boot)

    assert before - host.packages() == {"nvidia-utils-470", "trainer"}

"""The headers probe's script in a throwaway root with the real apt, as it runs in a driver image."""

import os
import shlex

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.headers import SCRIPT
from lab.debs import Deb
from lab.machine import chroot
from support.apt_host import apt_host

KERNEL = "6.8.0-50-generic"
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="a throwaway root needs root's rights")


@pytest.fixture
def image():
    with apt_host() as made:
        made.sh("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*")
        common = Deb("linux-headers-6.8.0-50", "6.8.0-50.51")
        others = [Deb(f"linux-{part}-{KERNEL}", common.version) for part in ("image", "modules")]
        made.offer([common, Deb(f"linux-headers-{KERNEL}", common.version, common.name), *others])
        made.sh("rm -rf /var/lib/apt/lists/*")
        yield made


def probe(image, kernel=KERNEL, before="", shell="sh"):
    return chroot(image.root, f"{before}\n{shell} -c {shlex.quote(SCRIPT)} sh {kernel}", check=False)


@pytest.mark.parametrize("shell", ["sh", "busybox sh"])
def test_it_downloads_the_kernels_packages_and_installs_none(image, shell):
    before = image.packages()
    done = probe(image, shell=shell)
    assert done.returncode == 0, done.stderr
    assert len(image.sh("find /tmp /var/cache/apt -name 'linux-*.deb'").split()) == 4
    assert image.packages() == before


def test_a_kernel_that_no_source_has_fails_though_another_begins_with_its_name(image):
    done = probe(image, "6.8.0-5")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        1,
        "No source of this image offers linux-headers-6.8.0-5.",
    )


@pytest.mark.parametrize("lost", ["/srv/repository", "/srv/repository/1/linux-headers-6.8.0-50_*"])
def test_a_source_that_is_away_or_has_lost_a_file_fails(image, lost):
    done = probe(image, before=f"rm -r {lost}")
    assert done.returncode and "Failed to fetch" in done.stderr


def test_an_image_without_apt_or_dnf_passes(image):
    assert probe(image, "no-such-kernel", "rm /usr/bin/apt-get").returncode == 0


@pytest.mark.parametrize(("has_it", "passes"), [("9.4", True), ("9", True), ("8", False)])
def test_dnf_is_asked_for_the_kernels_minor_release_and_then_for_the_major(image, has_it, passes):
    wanted = f"--downloadonly --releasever={has_it} kernel-headers-$K kernel-devel-$K"
    image.write({"/usr/bin/dnf": f'#!/bin/sh\n[ "$*" = "-q -y install {wanted}" ]\n'})
    kernel = "5.14.0-427.13.1.el9_4.x86_64"
    before = f"export K={kernel}; rm /usr/bin/apt-get /etc/os-release; echo VERSION_ID=9.6 >/etc/os-release"
    assert (probe(image, kernel, before).returncode == 0) == passes

"""nvidia_container_toolkit with the real apt."""

import os
from dataclasses import replace

import pytest

import lab
from support.apt_host import apt_host, ids

MODULE = "nvidia_container_toolkit"
VERSIONS = "dpkg-query -W -f '${Version}\\n' 'nvidia-container-toolkit*' 'libnvidia-container*' | sort -u"


@pytest.fixture
def host():
    if os.geteuid():
        pytest.skip("a throwaway root needs root's rights")
    with apt_host() as made:
        yield made


def test_all_parts_get_the_version_that_is_asked_for(host):
    assert "No repository offers" in host.call(MODULE, fails=True, version="1.17.8")["msg"]
    host.offer([*lab.packages.toolkit("1.17.8"), *lab.packages.toolkit("1.18.1")])
    before = host.packages()

    assert host.call(MODULE, check_mode=True)["changed"]
    host.call(MODULE, state="downloaded", version="1.17.8")
    assert host.packages() == before
    host.lose_repositories()

    assert host.call(MODULE, version="1.17.8")["changed"]
    assert host.sh(VERSIONS).split() == ["1.17.8-1"]
    assert not host.call(MODULE)["changed"]


def test_a_toolkit_that_would_bring_a_driver_package_is_refused(host):
    *parts, toolkit = lab.packages.toolkit()
    host.offer(
        [*parts, replace(toolkit, depends="libnvidia-compute-580"), lab.Deb("libnvidia-compute-580", "580.82.07-1")]
    )
    before = host.packages()

    assert ids(host.call(MODULE, check_mode=True)) == ["toolkit-not-installable"]
    assert "libnvidia-compute-580" in host.call(MODULE, fails=True)["msg"]
    assert host.packages() == before


@pytest.mark.parametrize("script", ["preinst", pytest.param("postinst", marks=pytest.mark.slow)])
def test_an_installation_that_a_power_cut_has_ended_is_finished(host, script):
    *parts, toolkit = lab.packages.toolkit()
    host.offer([*parts, replace(toolkit, scripts={script: "if rm /tmp/fault; then kill -KILL 0; fi"})])
    host.write({"/tmp/fault": ""})
    host.call(MODULE, fails=True)
    assert host.sh("dpkg --audit", check=False)

    assert ids(host.call(MODULE, check_mode=True)) == []
    host.call(MODULE)

    assert (host.sh("dpkg --audit"), host.call(MODULE)["changed"]) == ("", False)

import os

import pytest

from lab import packages
from support.apt_host import apt_host


@pytest.fixture(autouse=True)
def _as_root():
    if os.geteuid():
        pytest.skip("a throwaway root needs root's rights")


@pytest.fixture
def host():
    with apt_host() as made:
        yield made


@pytest.fixture
def gpu_host(host):
    """A kernel, Ubuntu's driver through DKMS, Fabric Manager and the toolkit."""
    host.install(packages.system())
    debs = [packages.dkms(), *packages.driver(packages.HOST_DRIVER), *packages.toolkit()]
    host.install(debs, manual=["nvidia-driver-570", "nvidia-fabricmanager-570", "nvidia-container-toolkit"])
    return host

"""Each test has a freshly booted guest."""

import pytest

from vm import debian
from vm.guest import started
from vm.image import image


@pytest.fixture(scope="session")
def base():
    return image()


@pytest.fixture
def guest(base, tmp_path):
    with started(base, tmp_path) as running:
        yield running


@pytest.fixture
def old(base):
    """The kernel that the guest starts with."""
    return debian.kernels()[0]


@pytest.fixture
def new(base):
    """The kernel in its security suite."""
    return debian.kernels()[1]

"""Each test has a freshly booted guest."""

import pytest

from vm import debian
from vm.guest import started


@pytest.fixture
def guest(tmp_path):
    with started(tmp_path) as running:
        yield running


@pytest.fixture
def old(guest):
    """The kernel that the guest starts with."""
    return debian.kernels()[0]


@pytest.fixture
def new(guest):
    """The kernel in its security suite."""
    return debian.kernels()[1]

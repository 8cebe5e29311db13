import pytest

from support.host_tree import HostTree


@pytest.fixture
def host(tmp_path):
    return HostTree(tmp_path / "host")

"""The clusters that integration tests run on."""

import pytest

import lab
from support.api_server import ApiServer


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    server = ApiServer(tmp_path_factory.mktemp("api-server"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module")
def start_lab():
    """Starts a lab in place of the one before. The last one goes when the file's tests are done."""
    yield lab.up
    lab.down()

"""The node's modules on Python 3.8, in a throwaway root. The workflow's test runs a whole migration on it."""

import pytest

from lab import packages
from support.apt_host import PLUGINS, apt_host
from support.toolboxes import give_python38


@pytest.fixture(scope="module")
def host():
    with apt_host() as made:
        made.python = give_python38(made.root)
        assert made.sh(f"{made.python} --version").startswith("Python 3.8.")
        yield made


def test_all_node_code_loads(host):
    files = [*PLUGINS.glob("modules/*.py"), *PLUGINS.glob("module_utils/_host/**/[a-z]*.py")]
    names = [".".join(("collection", *path.relative_to(PLUGINS).with_suffix("").parts)) for path in files]
    assert len(names) > 50
    host.sh(f"PYTHONPATH=/opt/python {host.python} -W error::SyntaxWarning -c 'import {', '.join(names)}'")


def test_a_driver_is_read_protected_purged_and_restored(host):
    host.install([*packages.system(), packages.dkms(), *packages.driver(packages.HOST_DRIVER), *packages.toolkit()])
    assert "nvidia-.*" in host.call("apt_blacklist")["effective"]
    facts = host.call("nvidia_driver_facts")["ansible_facts"]["nvidia_driver"]
    assert (facts["install_method"], facts["versions"]["library"]) == ("apt", packages.HOST_DRIVER)
    start = host.packages()

    host.snapshot("save")
    assert "nvidia-driver-570" in host.purge()["packages"]
    assert "nvidia-driver-570" not in host.packages()
    host.snapshot("restore")
    assert host.packages() == start

"""Ansible finds a variable that nothing sets only when a host reaches its task."""

import re

from support.playbooks import ROOT

PRIVATE = re.compile(r"\b_(?:gpu|device_plugin|host_driver_purge|unattended_upgrades)_\w+")


def test_every_private_variable_of_the_roles_is_set_somewhere():
    tasks = "\n".join(path.read_text() for folder in ("roles", "playbooks") for path in (ROOT / folder).rglob("*.yml"))
    code = "\n".join(path.read_text() for path in (ROOT / "plugins").rglob("*.py"))
    set_by_tasks = re.findall(r"(?:register|loop_var): (\w+)", tasks) + re.findall(r"(\w+): ", tasks)
    assert set(PRIVATE.findall(tasks)) - {*set_by_tasks, *PRIVATE.findall(code)} == set()

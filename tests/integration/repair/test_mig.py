"""A repair reboots, and MIG instances don't outlive a reboot."""

import pytest

from support.observer import resources_of
from support.playbooks import play
from support.state import is_cordoned

pytestmark = [pytest.mark.lab, pytest.mark.slow]


def test_a_hand_made_layout_comes_back_after_a_change_of_version(start_lab):
    node = start_lab("mig-mixed", nodes=1).nodes[0]
    node.run("systemctl disable mig-layout")
    before = resources_of(node.get())

    play("repair", gpu_confirm=True, gpu_host_driver_version="580.105.08")

    assert node.run("cat /sys/module/nvidia/version").stdout.strip() == "580.105.08"
    assert any(name.startswith("nvidia.com/mig-") for name in before)
    assert (resources_of(node.get()), is_cordoned(node)) == (before, False)

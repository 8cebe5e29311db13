"""A throwaway GPU cluster on one machine, without a GPU. See docs/lab.md."""

from lab.cluster import Lab, down, up
from lab.debs import Deb, Link, build_deb, build_repository
from lab.downloads import base_image, binary, debian_image
from lab.machine import LabError, chroot, wait_for
from lab.roots import throwaway_root
from lab.scenarios import SCENARIOS, Scenario

__all__ = [
    "SCENARIOS",
    "Deb",
    "Lab",
    "LabError",
    "Link",
    "Scenario",
    "base_image",
    "binary",
    "build_deb",
    "build_repository",
    "chroot",
    "debian_image",
    "down",
    "throwaway_root",
    "up",
    "wait_for",
]

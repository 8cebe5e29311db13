# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Installs the container toolkit from apt's repositories, and nothing that touches the driver."""

from __future__ import annotations

from typing import Any, Sequence

from .change import apt, detached
from .change.journal import exclusively, read_journal
from .change.problems import Problem, refuse
from .dpkg import was_interrupted
from .families import DRIVER, classify
from .system import HostError, System
from .versions import upstream_version, version_key

TOOLKIT = "nvidia-container-toolkit"
_OPERATION = "toolkit"
_PARTS = (TOOLKIT, f"{TOOLKIT}-base", "libnvidia-container-tools", "libnvidia-container1")


def choose_version(offered: Sequence[str], wanted: str, oldest: str) -> str | None:
    """The newest package version that fits. A release candidate counts only if it is asked for in full."""
    if wanted in offered:
        return wanted
    releases = [version for version in offered if "~" not in version]
    fitting = [v for v in releases if (upstream_version(v) == wanted if wanted else _at_least(v, oldest))]
    return max(fitting, key=version_key, default=None)


def rehearse(system: System, wanted: str, oldest: str) -> dict[str, Any]:
    installed = apt.read_database(system).get(TOOLKIT)
    if installed and installed.state == "installed" and choose_version([installed.version], wanted, oldest):
        return {"changed": False, "offered": True, "packages": [], "problems": []}
    offers = apt.read_offers(system, _PARTS)
    version = choose_version(offers.get(TOOLKIT, ()), wanted, oldest)
    # apt would pick the newest of each part, which an older toolkit doesn't accept.
    packages = [f"{name}={version}" for name in _PARTS if version in offers.get(name, ())]
    return {
        "changed": True,
        "offered": version is not None,
        "packages": packages,
        "problems": _problems(system, packages) if packages else [],
    }


def provide(system: System, wanted: str, oldest: str, download_only: bool, lock_timeout: int) -> dict[str, Any]:
    with exclusively(system):
        apt.wait_for_lock(system, lock_timeout)
        resumed = _is_unfinished(system) and not download_only
        if resumed:
            apt.take_turn(system, lock_timeout)
        plan = rehearse(system, wanted, oldest)
        if not plan["changed"]:
            if resumed:
                _finish(system)
            return plan
        if download_only or not plan["offered"]:
            update = apt.refresh_lists(system)
            plan = rehearse(system, wanted, oldest)
            if not plan["offered"]:
                raise HostError(f"No repository offers {TOOLKIT} {wanted or f'{oldest} or later'}.\n{update.output}")
        refuse(plan["problems"])
        # The journal is left alone while other work in it is unfinished.
        journal = read_journal(system)
        noted = not download_only and (resumed or journal.finished)
        if noted:
            journal.begin(system, _OPERATION, journal.driver, reboot=False, dpkg_packages=list(_PARTS))
        apt.run(system, [*["--download-only"] * download_only, *_install(plan["packages"])], lock_timeout, online=True)
        if noted:
            _finish(system)
        return plan


def _is_unfinished(system: System) -> bool:
    """Whether an installation of ours was cut off."""
    journal = read_journal(system)
    return journal.operation == _OPERATION and not journal.finished


def _finish(system: System) -> None:
    detached.run(system, apt.CONFIGURE)
    read_journal(system).finish(system)


def _install(packages: Sequence[str]) -> list[str]:
    return ["install", "--no-install-recommends", "--allow-downgrades", *packages]


def _at_least(version: str, oldest: str) -> bool:
    return version_key(upstream_version(version)) >= version_key(oldest)


def _problems(system: System, packages: Sequence[str]) -> list[Problem]:
    if _is_unfinished(system):
        return []  # what is wrong with dpkg is our own work, which `provide` finishes
    if was_interrupted(system) and not apt.lock_holder(system):
        return [Problem("dpkg-broken", "dpkg was interrupted.", [], "Run dpkg --configure -a.")]
    held = [key for key, package in apt.read_database(system).items() if key in _PARTS and package.held]
    if held:
        return [
            Problem("packages-held", "The toolkit's packages are on hold.", held, "Release them with apt-mark unhold.")
        ]
    simulation = apt.simulate(system, _install(packages), online=True)
    evidence = [
        *(f"it would remove {key}" for key in sorted(simulation.removed) if classify(key) != "toolkit"),
        *(f"it would change {key}" for key in sorted(simulation.installed) if classify(key) == DRIVER),
        *(simulation.error or "").splitlines()[-10:],
    ]
    summary, fix = "apt can't install the toolkit alone.", "Resolve what apt reports, or install the toolkit yourself."
    return [Problem("toolkit-not-installable", summary, evidence, fix)] if evidence else []

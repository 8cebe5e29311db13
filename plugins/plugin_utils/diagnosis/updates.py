# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What waits for `patch` on a host. None of it is a fault."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._host.versions import kernel_key
from ..checks.catalogue import declare
from ..model.finding import INFO, Finding
from .view import Machine

_PATCH = "Run ansible-playbook gpuops.nvidia.patch, which shows its plan first."
WITHHELD = declare(
    "security-fixes-withheld",
    "apt's lists have security fixes that `prepare` or a snapshot keeps from unattended-upgrades.",
    _PATCH,
    INFO,
)
REBOOT_PENDING = declare(
    "reboot-pending", "A newer kernel is installed, or a package has asked for a reboot.", _PATCH, INFO
)


def check(machine: Machine) -> Iterator[Finding]:
    pending, kernel = machine.facts.pending, machine.facts.kernel
    if fixes := pending.withheld_fixes:
        packages = "1 package waits" if len(fixes) == 1 else f"{len(fixes)} packages wait"
        yield WITHHELD(machine.name, f"{packages} with a security fix that we withhold.", fixes)
    newest = kernel.installed[-1] if kernel.installed else None
    newer = newest and kernel.running and kernel_key(newest) > kernel_key(kernel.running)
    if newer or pending.reboot_request:
        evidence = [f"{kernel.running} runs, and {newest} is installed" if newer else "", pending.reboot_request or ""]
        yield REBOOT_PENDING(machine.name, "", evidence)

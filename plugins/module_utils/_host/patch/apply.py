# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Installs a prepared patch, or takes its kernel, driver and toolkit back. Every step may be repeated."""

from __future__ import annotations

from typing import Mapping

from ..change import apt, boot, boot_choice, detached, headers, module_build, removal
from ..change.journal import boot_id
from ..change.problems import refuse
from ..change.removal import Options
from ..dpkg import read_packages, was_interrupted
from ..driver import library_version
from ..families import is_candidate
from ..kernel import next_kernel, on_disk_version, running_kernel
from ..repair.version import enable_again, enabled_units
from ..snapshot.kernel_pause import keep_kernels
from ..system import HostError, System
from . import record as records
from . import selection
from .model import Patch
from .plan import moves_driver, saved_driver
from .record import Record
from .transaction import arguments_for


def install(system: System, record: Record, options: Options) -> Record:
    patch, resumed = record.patch, record.stage != records.PREPARED
    links = record.links if resumed else enabled_units(system)
    record = record.update(system, stage=records.BEGUN, boot_id=boot_id(system), links=links)
    if _changes_kernel(patch) and (snapshot := saved_driver(system)):
        keep_kernels(system, snapshot)
    if _changes_kernel(patch) and boot_choice.may_choose(system):
        boot_choice.write_pin(system, patch.kernel_before)
    if moves_driver(patch):
        boot.stop_daemons(system)
    if patch.changes:
        _settle(system)
        arguments = [*["--fix-broken"] * resumed, *arguments_for(patch.changes)]
        apt.run(system, arguments, options.lock_timeout, online=True)
    _finish(system, record, patch.kernel)
    return record.update(system, stage=records.INSTALLED)


def revert(system: System, record: Record, options: Options) -> Record:
    """Needs no mirror. The other packages keep their fixes."""
    patch = record.patch
    record = record.update(system, stage=records.REVERTING, boot_id=boot_id(system))
    if system.exists(boot_choice.PIN):
        boot_choice.pin(system, patch.kernel_before)
    env = module_build.dpkg_environment(change.key for change in patch.stack_changes)
    _settle(system, env)
    database = apt.read_database(system)
    added = [change.key for change in patch.stack_changes if change.before is None and change.key in database]
    words = [*system.glob(f"{records.DEBS}/*.deb"), *(f"{key}-" for key in added)]
    if words:
        arguments = ["--allow-downgrades", "--no-install-recommends", "--purge", "install", *words]
        further = apt.simulate(system, arguments).removed - set(added)
        new = {change.key for change in patch.changes if change.before is None}
        refuse(removal.collateral_problems(further - new, (), options.allow_removal))
        apt.run(system, arguments, options.lock_timeout, env=env)
    _finish(system, record, next_kernel(system) or patch.kernel_before)
    return record.update(system, stage=records.REVERTED)


def choose_kernel(system: System, patch: Patch) -> None:
    """For the next boot. The old one stays the default."""
    if boot_choice.may_choose(system) and (system.exists(boot_choice.PIN) or next_kernel(system) != patch.kernel):
        boot_choice.boot_once(system, patch.kernel, otherwise=patch.kernel_before)
    if next_kernel(system) != patch.kernel:
        raise HostError(f"The host would boot {next_kernel(system)}, and not {patch.kernel}.")
    require_module(system, patch.kernel)


def require_module(system: System, kernel: str) -> None:
    library = library_version(system)
    module = on_disk_version(system, kernel, read_packages(system, is_candidate)) if library else None
    if module != library:
        has = f"the module {module}" if module else "no NVIDIA module"
        raise HostError(f"The kernel {kernel} has {has}, and the library is {library}. So it isn't booted.")


def _changes_kernel(patch: Patch) -> bool:
    return patch.kernel != patch.kernel_before or bool(selection.kernels_in(change.key for change in patch.changes))


def _settle(system: System, env: Mapping[str, str] | None = None) -> None:
    """After a power cut. What fails here, the transaction cures or reports."""
    if was_interrupted(system):
        detached.attempt(system, apt.CONFIGURE, env)


def _finish(system: System, record: Record, kernel: str) -> None:
    patch, database, library = record.patch, apt.read_database(system), library_version(system)
    installed = headers.installed_versions(database)
    apt.mark(system, "auto", (key for key in patch.auto if key in installed and not database[key].auto))
    enable_again(system, record.links)
    kernels = [kernel, *filter(None, [running_kernel(system)] if moves_driver(patch) else [])]
    lacking = library and any(on_disk_version(system, each, list(database.values())) != library for each in kernels)
    if library and lacking:
        module_build.build(system, library, upcoming=kernel)
    require_module(system, kernel)
    if lacking or patch.driver != patch.driver_before:
        boot.rebuild_initramfs(system)

# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Installs a prepared patch, or takes its kernel, driver and toolkit back. Every step may be repeated."""

from __future__ import annotations

from ..change import apt, boot, boot_choice, detached, headers, module_build
from ..change.journal import boot_id
from ..change.removal import Options
from ..dpkg import read_packages, was_interrupted
from ..driver import library_version
from ..families import is_candidate
from ..kernel import next_kernel, on_disk_version
from ..module_files import find_module
from ..repair.version import enable_again, enabled_units
from ..snapshot.kernel_pause import keep_kernels
from ..system import HostError, System
from . import record as records
from . import selection
from .model import Patch
from .plan import moves_driver, saved_driver
from .record import Record


def install(system: System, record: Record, options: Options) -> Record:
    patch, resumed = record.patch, record.stage != records.PREPARED
    links = record.links if resumed else enabled_units(system)
    record = record.update(system, stage=records.BEGUN, boot_id=boot_id(system), links=links)
    if _changes_kernel(patch):
        if snapshot := saved_driver(system):
            keep_kernels(system, snapshot)
        if boot_choice.may_choose(system):
            boot_choice.write_pin(system, patch.kernel_before)
    if moves_driver(patch):
        boot.stop_daemons(system)
    if patch.changes:
        if was_interrupted(system):  # what fails here, the transaction cures or reports
            detached.attempt(system, apt.CONFIGURE)
        removed = set(patch.removed) & apt.read_database(system).keys()
        words = [*apt.arguments({}, sorted(removed)), *system.glob(f"{records.NEW}/*.deb")]
        apt.run(system, [*["--fix-broken"] * resumed, *words], options.lock_timeout)
    _finish(system, record, patch.kernel)
    return record.update(system, stage=records.INSTALLED)


def revert(system: System, record: Record) -> Record:
    """The other packages keep their fixes. It goes by dpkg, since apt does nothing while one of those is broken."""
    patch = record.patch
    record = record.update(system, stage=records.REVERTING, boot_id=boot_id(system))
    if system.exists(boot_choice.PIN):
        boot_choice.pin(system, patch.kernel_before)
    present = apt.read_database(system)
    if added := [change.key for change in patch.undone if change.before is None and change.key in present]:
        detached.run(system, ["dpkg", "--purge", "--force-depends,remove-reinstreq", *added])
    detached.attempt(system, apt.CONFIGURE)
    if saved := system.glob(f"{records.OLD}/*.deb"):
        env = module_build.dpkg_environment(change.key for change in patch.undone)
        detached.run(system, ["dpkg", "--install", "--auto-deconfigure", "--force-confold", *saved], env)
        detached.attempt(system, apt.CONFIGURE)
    _finish(system, record, next_kernel(system) or patch.kernel_before)
    return record.update(system, stage=records.REVERTED)


def choose_kernel(system: System, patch: Patch) -> None:
    """For the next boot. The old one stays the default."""
    require_module(system, patch.kernel)
    if boot_choice.may_choose(system) and (system.exists(boot_choice.PIN) or next_kernel(system) != patch.kernel):
        boot_choice.boot_once(system, patch.kernel, otherwise=patch.kernel_before)
    if next_kernel(system) != patch.kernel:
        raise HostError(f"The host would boot {next_kernel(system)}, and not {patch.kernel}.")


def require_module(system: System, kernel: str) -> None:
    library = library_version(system)
    module = on_disk_version(system, kernel, read_packages(system, is_candidate)) if library else None
    if module != library:
        has = f"the module {module}" if module else "no NVIDIA module"
        raise HostError(f"The kernel {kernel} has {has}, and the library is {library}. So it isn't booted.")


def _changes_kernel(patch: Patch) -> bool:
    return patch.kernel != patch.kernel_before or bool(selection.kernels_in(change.key for change in patch.changes))


def _finish(system: System, record: Record, kernel: str) -> None:
    patch, database, library = record.patch, apt.read_database(system), library_version(system)
    installed = headers.installed_versions(database)
    apt.mark(system, "auto", (key for key in patch.auto if key in installed and not database[key].auto))
    enable_again(system, record.links)
    if library is None:
        return
    kernels = {kernel, patch.kernel_before} if moves_driver(patch) else {kernel}
    if any(on_disk_version(system, each, list(database.values())) != library for each in kernels):
        module_build.build(system, library, upcoming=kernel)
    require_module(system, kernel)
    for each in sorted(kernels):
        if _initramfs_is_stale(system, each):
            boot.rebuild_initramfs(system, each)


def _initramfs_is_stale(system: System, kernel: str) -> bool:
    """Mostly the packages have rebuilt it already. A packaged module keeps its date, so its inode's counts."""
    path = find_module(system, kernel)
    image, module = system.stat(f"/boot/initrd.img-{kernel}"), system.stat(path) if path else None
    return bool(image and module and image.st_mtime < module.st_ctime)

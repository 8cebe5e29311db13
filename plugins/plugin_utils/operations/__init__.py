# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The operations that take nodes out. Each plugs into the engine, and none imports another."""

from __future__ import annotations

from ..engine.operation import Operation
from .device_plugin.operation import DevicePlugin
from .migrate.operation import Migrate
from .migrate.rollback import Rollback
from .operator_change.operation import DriverGroups, Install, UpgradeDriver
from .patch.operation import Patch
from .repair.operation import Repair

_ALL: tuple[type[Operation], ...] = (
    Migrate,
    Rollback,
    Repair,
    Patch,
    DevicePlugin,
    Install,
    DriverGroups,
    UpgradeDriver,
)
OPERATIONS = {operation.NAME: operation for operation in _ALL}

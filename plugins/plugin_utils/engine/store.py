# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the steps of one ansible-playbook hand to each other.

Nothing here is needed to resume. It lives in Ansible's private temporary folder, and goes with it.
"""

from __future__ import annotations

import os
import pickle
import shutil
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from ansible import constants

from ..kube.errors import ClusterError

T = TypeVar("T")


class Store:
    def __init__(self) -> None:
        self.folder = Path(constants.DEFAULT_LOCAL_TMP, "gpuops")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._store = self.folder / "store"

    def clear(self) -> None:
        """Forgets what was stored. One ansible-playbook may run several of our playbooks."""
        shutil.rmtree(self._store, ignore_errors=True)

    def save(self, kind: type[T], value: T, key: str = "") -> None:
        self._store.mkdir(mode=0o700, exist_ok=True)
        draft = self._store / f"draft-{os.getpid()}"
        draft.write_bytes(pickle.dumps(value))
        draft.replace(self._file(kind, key))

    def find(self, kind: type[T], key: str = "") -> T | None:
        path = self._file(kind, key)
        return pickle.loads(path.read_bytes()) if path.exists() else None

    def load(self, kind: type[T], key: str = "") -> T:
        found = self.find(kind, key)
        if found is None:
            raise ClusterError(
                "This step belongs to a run, and none is under way. A playbook of your own starts one with "
                "gpu_operator_migrate and `phase: begun`."
            )
        return found

    def _file(self, kind: type, key: str = "") -> Path:
        return self._store / f"{kind.__name__}-{quote(key, safe='')}"

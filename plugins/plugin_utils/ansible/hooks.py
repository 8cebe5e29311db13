# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The user's task files for a node's turn: where they are, and whether they can run there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.playbook.helpers import load_list_of_blocks
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import action_loader, module_loader

from ..checks.run_kinds import HOOK_INVALID
from ..engine.settings import HOOKS
from ..model.finding import Finding

_LARGEST = 1024 * 1024


def read_hooks(
    action: ActionBase, given: Mapping[str, Any], playbook_dir: str
) -> tuple[dict[str, list[str]], list[Finding]]:
    """Each hook's absolute paths, and the refusals. A relative one is sought here, then beside the playbook."""
    hooks, findings = {}, []
    for hook, named in given.items():
        if hook not in HOOKS:
            near = get_close_matches(str(hook), HOOKS, 1, 0)[0]
            findings.append(HOOK_INVALID(None, f"gpu_hooks has {hook}, which is no hook.", fix=f"Is it {near}?"))
        elif named:
            paths = (Path(str(name).strip()).expanduser() for name in (named if isinstance(named, list) else [named]))
            files = [
                path.absolute() if path.exists() or not (playbook_dir / path).exists() else playbook_dir / path
                for path in paths
            ]
            hooks[hook] = list(map(str, files))
            if faults := [fault for file in files for fault in _faults(action, file, ())]:
                findings.append(HOOK_INVALID(None, f"The hook {hook} can't run.", faults))
    return hooks, findings


def _faults(action: ActionBase, file: Path, including: tuple[Path, ...]) -> Iterator[str]:
    if not file.is_file() or file.stat().st_size > _LARGEST:
        yield f"{file} is over 1 MiB" if file.is_file() else f"{file} doesn't exist"
        return
    task, loader = action._task, action._loader
    base = loader.get_basedir()
    loader.set_basedir(str(file.parent))  # for its imports
    try:
        data = loader.load_from_file(str(file), trusted_as_template=True) or []
        blocks = load_list_of_blocks(data, task.get_play(), variable_manager=task.get_variable_manager(), loader=loader)
    except (AnsibleError, AssertionError, RecursionError) as error:
        # Without the lines that Ansible would quote, which may hold a secret.
        yield f"{file} isn't a list of tasks: {str(getattr(error, 'message', error)).partition(': {')[0][:200]}"
        return
    finally:
        loader.set_basedir(base)
    for found in (found for block in blocks for found in block.get_tasks()):
        name = found.action.removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")
        argument = str(found.args.get("_raw_params") or found.args.get("file"))
        if name == "pause" or (name == "meta" and argument.startswith("end_")):
            yield f"{found.get_path()} has `{name}`, which would end the run in the middle of a turn"
        elif name == "include_tasks" and "{{" not in argument and file.parent / argument not in (file, *including):
            yield from _faults(action, file.parent / argument, (file, *including))
        elif "{{" not in name and not (
            module_loader.has_plugin(found.action) or action_loader.has_plugin(found.action)
        ):
            yield f"{found.get_path()} has the unknown module {found.action}"

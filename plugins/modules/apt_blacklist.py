#!/usr/bin/python
# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: apt_blacklist
short_description: Keep unattended-upgrades away from packages
version_added: 0.1.0
description:
  - Adds entries to C(Unattended-Upgrade::Package-Blacklist) in files of its own. Nothing is restarted.
  - Without O(patterns), it protects every known family of NVIDIA driver and container toolkit packages, and
    C(cuda-.*), in C(/etc/apt/apt.conf.d/zz-gpuops-nvidia).
  - With O(patterns), it adds or removes just those, in C(zz-gpuops-other) beside it. NVIDIA's protection stays.
  - Fails, and leaves the file as it was, unless apt really sees the entries. If a C(#clear) defeats them,
    it names that file.
author: gpuops.nvidia contributors (!UNKNOWN)
options:
  patterns:
    description: Python regular expressions for other packages, matched from the start of a package's name.
    type: list
    elements: str
  extra_patterns:
    description: Further patterns. Without O(patterns) they join NVIDIA's, in place of those of an earlier task.
    type: list
    elements: str
    default: []
  replace_nvidia:
    description: Whether O(patterns) take the place of NVIDIA's built-in ones.
    type: bool
    default: false
  withhold_kernel:
    description:
      - Whether kernel updates are withheld too.
      - V(auto) does so where a new kernel would have no driver. That is so with a frozen precompiled module, with a
        module that DKMS doesn't build, and where no metapackage brings DKMS the new headers. RV(msg) names the remedy.
    type: str
    choices: [auto, always, never]
    default: auto
  state:
    description: V(absent) removes O(patterns), or without them NVIDIA's protection.
    type: str
    choices: [present, absent]
    default: present
  root:
    description: Where the host's files are, such as a mounted image. With any other value than V(/), no command runs.
    type: path
    default: /
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
  diff_mode:
    description: Returns a diff.
    support: full
"""

EXAMPLES = r"""
- name: Keep unattended-upgrades off the NVIDIA driver
  gpuops.nvidia.apt_blacklist:

- name: Also keep it off the network driver and the kernel
  gpuops.nvidia.apt_blacklist:
    extra_patterns: [mlnx-ofed-.*]
    withhold_kernel: always

- name: Keep it off the database too, in a task of its own
  gpuops.nvidia.apt_blacklist:
    patterns: [postgresql-]

- name: Let it upgrade the driver again
  gpuops.nvidia.apt_blacklist:
    state: absent
"""

RETURN = r"""
effective:
  description: The whole blacklist as apt merges it from all files. In check mode, as it would be.
  type: list
  elements: str
  returned: success
patterns:
  description: The entries of the file.
  type: list
  elements: str
  returned: success
withheld:
  description: The installed packages that our entries match.
  type: list
  elements: str
  returned: success
kernel_withheld:
  description: Whether O(withhold_kernel) added the kernel's patterns.
  type: bool
  returned: success
path:
  description: The file that the task concerns.
  type: str
  returned: success
msg:
  description: Which updates are now withheld, in words.
  type: str
  returned: success
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host import blacklist
from ..module_utils._host.families import blacklist_patterns
from ..module_utils._host.system import HostError, System
from ..module_utils._host.turn import own_turn
from ..module_utils._host.unattended import pattern_error


def make_plan(system: System, params: dict[str, Any]) -> blacklist.BlacklistPlan:
    own, extra, present = params["patterns"], params["extra_patterns"], params["state"] == "present"
    if own is not None and not params["replace_nvidia"]:
        if params["withhold_kernel"] != "auto":
            raise HostError("withhold_kernel belongs to NVIDIA's protection. Give it in a task without patterns.")
        return blacklist.plan_other(system, own + extra, present)
    if extra and not present:
        raise HostError("This would lift NVIDIA's protection too. Leave out extra_patterns, or `state: absent`.")
    patterns = (blacklist_patterns() if own is None else own) + extra
    return blacklist.make_plan(system, patterns if present else None, params["withhold_kernel"])


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "patterns": {"type": "list", "elements": "str"},
            "extra_patterns": {"type": "list", "elements": "str", "default": []},
            "replace_nvidia": {"type": "bool", "default": False},
            "withhold_kernel": {"type": "str", "choices": ["auto", "always", "never"], "default": "auto"},
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "root": {"type": "path", "default": "/"},
        },
        supports_check_mode=True,
    )
    params = module.params
    if not params["root"]:
        module.fail_json(msg="root must be a folder, and is empty")
    system = System(module, params["root"])
    try:
        with own_turn(system):
            plan = make_plan(system, params)
            effective = (blacklist.rehearse if module.check_mode else blacklist.apply)(system, plan)
    except HostError as error:
        module.fail_json(msg=str(error))
    for pattern in filter(pattern_error, effective):
        module.warn(
            f"Another file blacklists '{pattern}', which is no regular expression and stops unattended-upgrades."
        )
    path = plan.path
    module.exit_json(
        changed=plan.changed,
        diff={"before_header": path, "before": plan.before or "", "after_header": path, "after": plan.after or ""},
        effective=effective,
        patterns=list(plan.patterns),
        withheld=list(plan.withheld),
        kernel_withheld=plan.kernel_withheld,
        path=path,
        msg=blacklist.describe(plan),
    )


if __name__ == "__main__":
    main()

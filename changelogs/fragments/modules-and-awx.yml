---
minor_changes:
  - >-
    gpu_operator_migrate - with the role ``host_driver_purge``, a short playbook of your own is a whole migration, with the
    guards of ``migrate``.
  - The action group ``gpuops.nvidia.cluster`` lets ``module_defaults`` name the cluster once.
  - >-
    ``gpu_canary`` takes only the first node out, in every playbook that takes nodes out. The plan names it.
  - Every AWX template that takes nodes out asks the same questions about the pace.
  - >-
    ``make molecule`` runs one scenario. The operating targets install only what they run on, and ``make test`` its own
    system packages.
bugfixes:
  - >-
    ``awx/load.yml`` failed at the approval nodes on a real AWX.
  - The AWX workflow is no longer green while a node that wasn't set aside is left.
  - >-
    A ``migrate`` that continued a killed install of the operator could take that install's NFD for someone else's, and leave
    it outside the release.
  - nvidia_driver_facts - its example runs.
breaking_changes:
  - >-
    An extra variable ``gpu_skip_nodes`` adds to the inventory's list. To work on a node that the inventory sets aside, take
    it out there.
  - >-
    The role ``host_driver_purge`` refuses to purge, restore, move or rebuild the driver of a host in ``gpu_skip_nodes``. Take
    it out of that list first.
  - >-
    A blank extra variable among the ``gpu_*`` texts, lists and mappings leaves the inventory's value. To get the default,
    take the variable out of the inventory.
  - >-
    ``gpu_confirm`` is unset by default. ``false``, and ``CONFIRM=0``, now stop every playbook after its plan, also a first
    ``install`` and a ``device_plugin`` that drains nothing. The same holds for ``gpu_operator_confirm`` and
    ``device_plugin_confirm``. Leave them unset to let such a run go on.
  - >-
    ``gpu_diagnose``, ``gpu_verify`` and ``gpu_snapshots`` take an option that the task leaves out from the playbooks'
    variable, such as ``gpu_context``, ``gpu_skip_nodes`` or ``gpu_confirm``. Give the option to keep another value.
  - >-
    apt_blacklist - ``patterns`` are added to a file of their own, or removed from it, and NVIDIA's patterns stay. To replace
    those as before, add ``replace_nvidia: true``. If an earlier task has replaced them, run ``prepare`` again.
    ``state: absent`` with ``extra_patterns`` and no ``patterns`` is refused; leave them out.
  - >-
    No AWX survey question but ``gpu_confirm`` has a default, since it beat the inventory. Copy ``awx/`` anew, delete the
    workflow ``GPU migration`` if an earlier ``load.yml`` has left it, and run ``load.yml`` again.
removed_features:
  - >-
    The AWX settings ``awx_canary`` and ``awx_prepare_slices`` are gone. The workflow's plan names the canary; to choose one,
    launch ``migrate`` with a limit first. ``prepare`` isn't sliced; raise ``awx_forks`` instead.

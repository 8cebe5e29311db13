---
removed_features:
  - >-
    gpu_operator role - ``gpu_operator_kubeconfig``, ``gpu_operator_context``, ``gpu_operator_helm_binary``,
    ``gpu_operator_driver_owner``, ``gpu_operator_driver_groups``, ``gpu_operator_upgrade_groups``,
    ``gpu_operator_on_failure``, ``gpu_operator_lease_timeout``, ``gpu_operator_report_dir``, ``gpu_operator_node_name``
    and ``gpu_operator_expected_resources`` are refused, since only some playbooks read them. Drop ``operator_`` from
    the name, as in ``gpu_context``.
  - >-
    gpu_operator role - ``gpu_operator_pace`` and ``gpu_operator_consent`` are refused. The role reads
    ``gpu_max_unavailable``, ``gpu_skip_nodes``, ``gpu_waive`` and the other variables of the playbooks.
  - >-
    device_plugin role - ``device_plugin_kubeconfig``, ``device_plugin_context`` and ``device_plugin_helm_binary`` are
    refused. Use ``gpu_kubeconfig``, ``gpu_context`` and ``gpu_helm_binary``.
breaking_changes:
  - >-
    Every playbook that takes nodes out runs ``gpu_checks`` at its end. Give checks that hold only under the operator
    with ``-e``, to the playbooks that they are meant for.
  - >-
    Every such playbook refuses hosts that disagree on ``gpu_kubeconfig``, ``gpu_context``, ``gpu_max_unavailable`` or
    ``gpu_skip_nodes``, and those of the operator also on the driver's version and owner. The first host's value won.
    Set each once, for the group. ``gpu_operator_driver_version`` must not contradict ``gpu_driver_version``.
  - rollback - GPU processes outside Kubernetes are refused. Stop them, or set ``gpu_allow_host_processes``.
  - upgrade_driver - it is refused while a migration is open. Finish that, or roll it back.
bugfixes:
  - >-
    A run that was frozen, and whose work another run has taken over, changes no host and no Node when it wakes. It
    could purge and reboot a serving node.
  - A node that someone uncordons during its turn is cordoned and drained again before its host is changed or rebooted.
  - A migration in which a node has failed no longer removes the standalone plugin.
  - Every reboot waits while apt or dpkg is at work.
  - discard_snapshots - the host must be its Node by boot ID, and keeps its snapshot while a change to it is unfinished.
  - The turn of a deleted Node no longer blocks ``install``, ``driver_groups`` and ``upgrade_driver``.
  - A plan's warnings are also in the final report, and in the artifact for AWX as ``warnings``.
  - Hints no longer name a command that drops your ``--limit`` and variables.
  - No playbook starts a node while the operator's own upgrade has another out.
  - repair - a node that waits for its migration can change its driver version.
  - rollback - a host whose Node was deleted and registered anew can be rolled back.

---
breaking_changes:
  - >-
    These warnings are refusals now - ``runtime-config-managed`` (also in ``device_plugin``), ``driver-known-bad`` and
    ``operator-known-bad`` (also in the operator's playbooks), and ``plugin-config-unselected`` where the node's count
    would change. Follow the finding's fix, or add its id to ``gpu_waive``.
  - >-
    ``migrate``, ``install`` and ``driver_groups`` refuse to give a node an older driver. Update the version in your
    inventory, go back with ``upgrade_driver``, or waive ``driver-downgrade``. ``chart-downgrade`` also refuses an older
    chart of the same major release.
  - >-
    A RuntimeClass ``nvidia`` with ``scheduling`` or ``overhead`` is refused, since the operator would remove them. Move
    them to a class of another name, or waive ``runtime-class-would-be-stripped``.
  - >-
    A first install refuses a namespace that enforces a stricter Pod Security level on other pods. Set
    ``gpu_operator_namespace``, or waive ``isolation-would-be-lost``.
  - >-
    A pod that won't be recreated needs consent, as a bare one does - that of a Job without enough retries, and one
    that runs once under another controller. Select it with ``gpu_wait_for_jobs``, or set ``gpu_delete_bare_pods``.
  - >-
    A near miss of a variable or Helm value that protects or limits is refused. Correct or rename it, or waive
    ``setting-misspelt``.
  - >-
    A variable of the wrong form is refused, such as a timeout below 1, a version that YAML read as a number, or a
    mapping for ``gpu_wait_for_jobs``. So is an inventory file that is missing or doesn't parse. The message names the
    right form.
  - >-
    ``K8S_AUTH_VERIFY_SSL=false`` no longer switches verification off, since AWX sets it for any credential without a CA.
    Give the CA certificate, or waive ``server-unverified``. The inventory plugin has ``validate_certs`` for that.
  - >-
    A run fails if a node that you haven't left out doesn't end as asked - ``repair-has-no-cure``,
    ``gpu_repair_rollback`` without a snapshot, ``node-skips-upgrades``, ``node-in-no-group``, ``driver-on-host`` in
    ``upgrade_driver``, and ``node-not-done``. The other nodes are still done. Name such nodes in ``gpu_skip_nodes``.
  - >-
    ``diagnose`` fails if it can't read the cluster, a host's Node or a part of a host, and for GPUs that are gone, a
    runtime config that doesn't parse, a failing MPS daemon or MIG manager, a stale CDI spec in use, a failed upgrade, and
    a node that no run is bringing back. Mend the cause, use ``gpu_skip_nodes``, or set ``gpu_diagnose_cluster=false``.
  - >-
    ``host-facts-incomplete`` refuses in every playbook that changes hosts, and can be waived. Where the packages can't be
    read, ``nvidia_driver_facts`` gives ``install_method`` as ``unknown`` and ``uncovered`` as null. Test for those too.
  - >-
    ``verify`` fails a node that is cordoned, a full one with a fault, and one whose count doesn't follow from its GPUs
    and config. Use ``gpu_skip_nodes`` or ``gpu_expected_resources``.
  - >-
    A ``log_pattern`` in ``gpu_checks`` fails if a newer line says the same with other figures. Make the pattern match
    every line that is fine.
  - >-
    An entry of ``gpu_checks`` that holds at the start must hold again before a second node starts, so the first goes
    alone. Run a check that can't hold in mid-run with ``verify`` instead.
  - >-
    ``gpu_second_reboot`` is unset by default, and the first node of each runtime layout then boots twice in a
    migration. Set it to ``false`` for no second reboot.
  - >-
    ``gpu_host_driver_version`` no longer follows ``gpu_driver_version`` under ``gpu_driver_owner=host``, so a plain
    ``repair`` reboots no healthy node. Set it to move the hosts.
  - >-
    A driver group without ``version`` follows ``gpu_driver_version``. Give the group a version to keep it where it is.
    A new ``gpu_driver_version`` that no group would get is refused as ``driver-version-ignored``.
  - >-
    ``gpu_operator_registry_mirrors`` also applies to the repositories in your own values and driver groups. Narrow the
    mirror's key to keep one where it is.
  - >-
    ``install`` refuses a change of the MIG config on nodes with slices until ``gpu_expected_resources`` says what they
    must offer.
  - >-
    ``discard_snapshots`` proves each node first. Cure one that fails, or waive ``snapshot-node-unproven``.
  - >-
    host_driver_purge role - it takes a snapshot before it purges or changes the version. For a change of version,
    that replaces the snapshot from an earlier one.
    Set ``host_driver_purge_snapshot=false`` for none.
  - >-
    A purge of the driver releases the kernel that ``prepare`` had withheld. If you use
    ``unattended_upgrades_withhold_kernel=always``, run ``prepare`` once with this release, which notes that choice.
  - >-
    A chart's URL with a login is refused unless it is a repository's, since it would show on Helm's command line. Use
    ``helm registry login``.
security_fixes:
  - >-
    Reports, bundles and diffs show a Helm value, a spec's field or a runtime's setting only if it is known to be
    harmless, and reports have the mode 0600. Those of earlier runs may hold secrets from ``env`` lists or proxies, so
    delete them.
bugfixes:
  - >-
    A snapshot of the toolkit alone withholds no kernel, and one of a DKMS driver lets the fixes of its kernel series in.
    On nodes that were migrated with ``gpu_driver_owner=host``, delete
    ``/etc/apt/apt.conf.d/99zzz-gpuops-nvidia-snapshot``.
  - A waiting node of an adopted operator with CDI keeps serving when its plugin's pod is recreated.
  - The rollback of an adopted operator keeps the values that were set after the migration.
  - After a change of sharing, a node is proven with the count that its GPUs and the new config give.
  - "``discard_snapshots`` also removes a snapshot that has lost its manifest."
  - >-
    ``no_proxy`` as a list, pull secrets as one text, variables left empty and runtime configs with a byte-order mark are
    read as meant.
  - Pods that a drain waits for need no consent.

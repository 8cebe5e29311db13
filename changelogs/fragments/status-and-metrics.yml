minor_changes:
  - >-
    status - a new playbook, make target and AWX template, and the module ``gpu_status``. From the cluster alone it shows
    each node's phase, driver, kernel, GPUs, cordon and way back, the lease, open turns and holds, and the next command.
  - >-
    status, diagnose - they write ``status.prom`` and ``diagnose.prom`` for node_exporter's textfile collector. Unlike the
    other reports, anyone can read these. ``docs/examples/alerts.yml`` has alert rules.
  - Every report names the cluster and the command. Values of extra variables are hidden unless known to be harmless.
  - A run that changes something keeps a dated copy of its report, in the folder ``history``.
  - gpu_diagnose - with ``fail=false`` it returns ``host_errors`` and ``other_errors``, and doesn't fail.
bugfixes:
  - >-
    diagnose - the hosts that are broken fail in Ansible's recap and in AWX. The first host did, whichever was broken. An
    error of the cluster fails ``localhost``.
  - diagnose - no layer is ``ok`` on a host that could not be read.
  - A task whose report holds an error no longer prints every node's status again as JSON.

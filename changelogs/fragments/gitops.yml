---
major_changes:
  - >-
    ``migrate``, ``rollback``, ``install``, ``driver_groups`` and ``upgrade_driver`` work where Argo CD, Flux or a
    HelmChart owns the operator or the plugin. They hold the nodes, write ``gitops-values.yaml`` for you to commit, and
    wait up to ``gpu_gitops_timeout`` for it to be deployed. See ``docs/gitops.md``.
minor_changes:
  - status, diagnose - they name who owns the operator, its NVIDIADrivers and the standalone plugin.
breaking_changes:
  - >-
    Waiving ``gitops-managed`` no longer makes the operator's playbooks write what a GitOps controller owns, since it
    would take a migrated node's driver away once resumed. Leave the owner running, and commit the files that the run
    writes. If the controller is gone, remove its labels and annotations from the objects, and delete its Application
    without cascading.
  - >-
    Where Argo CD or k3s's Helm controller is installed, a run that changes a Helm release must be able to list
    Applications or HelmCharts, since either may own the release without marking it. Add those rules from
    ``docs/examples/rbac.yml`` to the account, or waive ``gitops-managed``.

---
bugfixes:
  - >-
    Helm runs without the chart's hooks, and the collection updates the CRDs itself, those of NFD included. Going back
    used to fail on a cluster whose only node was cordoned, because the chart's pre-upgrade Job couldn't be scheduled.
  - >-
    A drain leaves the operator, NFD and DNS on the node when taints, selectors or nodes that aren't Ready give them no
    other place.
  - >-
    The collection and Helm always use the same server and user. ``K8S_AUTH_HOST`` used to be lost after the first
    request when a kubeconfig had a token. Impersonation in a kubeconfig now holds for both, and of several files in
    ``KUBECONFIG`` the first gives the current context, as for kubectl.
  - >-
    ``migrate`` has new remedies for the refusals whose old ones led into another refusal or to a node without a driver,
    among them ``secure-boot-unsigned``, ``vgpu-guest``, ``taint-not-tolerated``, ``runtime-class-conflict``,
    ``gpu-module-type`` and ``nfd-labels-missing``.
  - >-
    ``migrate`` refuses GDS or GDRCopy with a driver that can't have them (``driver-settings-conflict``), taints that
    leave the operator's controller no node, and a RuntimeClass whose handler the toolkit wouldn't add.
  - A driver setting that was patched into the ClusterPolicy can be put into the values without counting as a restart.
breaking_changes:
  - >-
    A token in ``K8S_AUTH_API_KEY`` replaces the kubeconfig's user, also one with a client certificate. Unset the
    variable to go on using the certificate.
  - >-
    ``HELM_KUBE*`` and ``HELM_DRIVER`` no longer reach Helm. Use ``gpu_kubeconfig``, ``gpu_context`` or ``K8S_AUTH_*``.
  - Helm hooks that you have added to a chart of your own no longer run. Run their work before or after the playbook.

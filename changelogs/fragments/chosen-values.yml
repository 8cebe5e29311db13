---
bugfixes:
  - >-
    migrate, install - CDI is turned off where a GPU node's runtime can't take it (containerd 1.6, Docker, k3s and RKE2
    with containerd 1). GPU pods there started without their GPUs. diagnose reports that state as ``cdi-unsupported``.
  - >-
    migrate, install - pods that get their GPUs through ``NVIDIA_VISIBLE_DEVICES`` keep them. A migration keeps the hosts'
    default runtime, a newer chart doesn't turn CDI on, and ``CONTAINERD_SET_AS_DEFAULT`` is honoured.
  - >-
    migrate, install - with RDMA on and no Network Operator, ``driver.rdma.useHostMofed`` is set. The driver pod waited
    for ever.
breaking_changes:
  - >-
    migrate - a k3s or RKE2 node whose default runtime is NVIDIA's is refused as ``visible-devices-pods``, since it would
    lose that default. Give its GPU pods ``runtimeClassName: nvidia`` and remove ``default-runtime``, or waive it.
  - >-
    migrate, install - ``visible-devices-pods`` is a refusal, and no longer a warning. It comes only from your own values,
    or in a migration that is open already. Follow its remedy, or add it to ``gpu_waive``.
  - >-
    migrate - where NVIDIA's runtime is the hosts' default, it stays the default under the operator. For runc, set
    ``NVIDIA_RUNTIME_SET_AS_DEFAULT=false`` in ``toolkit.env``.

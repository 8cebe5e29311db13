---
minor_changes:
  - With ``gpu_host_driver_version``, ``device_plugin`` installs the driver on hosts that have none.
  - nvidia_driver_repair - ``install_as`` gives a host its first driver.
  - "``device_plugin`` moves a plugin from NVIDIA's static manifest to Helm, node by node."
  - "``device_plugin`` makes the RuntimeClass that the plugin's values name, and leaves runc the default."
  - container_runtime - ``state=present`` adds NVIDIA's handler and leaves the default.
  - Driver groups can take over from the ClusterPolicy's driver, from chart v26.7.0.
  - A driver group can be renamed, can have dots in its name, and can be a whole NVIDIADriver manifest.
bugfixes:
  - A wrong version, image or config of the standalone plugin no longer takes GPUs away, and a node that fails gets its earlier plugin back.
  - Going back to the plugin's earlier version no longer times out.
  - "``device_plugin`` no longer makes NVIDIA's runtime the default on a node that serves by a RuntimeClass."
  - The operator's playbooks refuse a taint that would keep its pods off a node, and ``diagnose`` names it.
  - "``install`` with driver groups switched on and none given succeeds, and says that the nodes have no group."
breaking_changes:
  - >-
    A change to a standalone plugin that serves needs ``gpu_confirm=true``, and reaches only the nodes of the run. Add the
    confirmation, and run it for every node.
  - >-
    A confirmed ``device_plugin`` with the method ``helm`` moves a plugin from the static manifest to Helm, where it used to
    refuse. Set ``device_plugin_method=manifest`` to keep the manifest.
  - >-
    A new plugin uses a RuntimeClass that works on the hosts, in place of changing their default runtime. Set
    ``runtimeClassName`` to an empty text in ``device_plugin_values`` to get the default runtime.
  - >-
    ``device_plugin`` fails for a host whose driver isn't ``gpu_host_driver_version``. Run ``repair`` first, or unset the variable.

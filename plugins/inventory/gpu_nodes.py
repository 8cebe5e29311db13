# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The inventory plugin gpu_nodes."""

from __future__ import annotations

DOCUMENTATION = r"""
name: gpu_nodes
short_description: The GPU nodes of a Kubernetes cluster
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Puts every Node with an NVIDIA GPU into the group C(gpu_nodes), and into C(gpu_phase_PHASE),
    C(gpu_product_PRODUCT) and C(gpu_driver_NVIDIADRIVER) where those apply.
  - Each host gets C(ansible_host), C(gpu_node_name), and C(nvidia_node) with the Node's labels, taints, addresses,
    state and GPU resources. Text from the cluster is never treated as a template.
  - The name of the inventory file must end in C(gpu_nodes.yml) or C(gpu_nodes.yaml).
extends_documentation_fragment:
  - ansible.builtin.constructed
  - ansible.builtin.inventory_cache
requirements:
  - kubernetes (the Python package, any release but 36.0.0)
options:
  plugin:
    description: The name of this plugin.
    type: str
    required: true
    choices: [gpuops.nvidia.gpu_nodes]
  kubeconfig:
    description:
      - A kubeconfig file, relative to the inventory file. The hosts get it as C(gpu_kubeconfig), so that the playbooks
        use the same cluster.
      - Without it, the E(K8S_AUTH_HOST) family of variables applies, then E(KUBECONFIG), then C(~/.kube/config).
    type: str
  context:
    description: The context in the kubeconfig. The hosts get it as C(gpu_context). Falls back to E(K8S_AUTH_CONTEXT).
    type: str
  validate_certs:
    description: With V(false), the server's certificate isn't verified. E(K8S_AUTH_VERIFY_SSL) alone doesn't do that.
    type: bool
  label_selector:
    description: Only Nodes that match this selector, written as for C(kubectl get nodes -l).
    type: str
    default: ""
  detect_gpus:
    description:
      - Whether to leave out Nodes that show no sign of an NVIDIA GPU in their labels or resources.
      - New nodes show none before a device plugin or Node Feature Discovery has run. To reach those, set this to
        V(false) and give O(label_selector).
    type: bool
    default: true
  driver_groups:
    description: Whether to read the NVIDIADriver objects, for the groups C(gpu_driver_*).
    type: bool
    default: true
  address_types:
    description:
      - Which of a Node's addresses becomes C(ansible_host), in order of preference.
      - If the Node has none of them, or the list is empty, Ansible connects to the Node's name.
    type: list
    elements: str
    choices: [InternalIP, ExternalIP, InternalDNS, ExternalDNS, Hostname]
    default: [InternalIP, ExternalIP]
"""

EXAMPLES = r"""
---
# gpu_nodes.yml: the cluster that kubectl uses
plugin: gpuops.nvidia.gpu_nodes

---
# production.gpu_nodes.yml
plugin: gpuops.nvidia.gpu_nodes
kubeconfig: ~/.kube/production
address_types: [ExternalIP]
compose:
  ansible_user: "'ubuntu'"
groups:
  cordoned: nvidia_node.cordoned
keyed_groups:
  - key: nvidia_node.labels['topology.kubernetes.io/zone']
    prefix: zone
"""

import difflib
import os
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Cacheable, Constructable

from ..module_utils._host.redaction import redact_text
from ..plugin_utils.ansible.inventory import Variables, group_names, pick_address, read_hosts
from ..plugin_utils.kube.access import Access
from ..plugin_utils.kube.api import Api
from ..plugin_utils.kube.errors import ClusterError

GROUP = "gpu_nodes"


class InventoryModule(BaseInventoryPlugin, Constructable, Cacheable):
    NAME = "gpuops.nvidia.gpu_nodes"

    def verify_file(self, path: str) -> bool:
        return super().verify_file(path) and path.endswith(("gpu_nodes.yml", "gpu_nodes.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._refuse_unknown_options(self._read_config_data(path))
        given = {name: self.get_option(name) for name in ("kubeconfig", "context") if self.get_option(name)}
        if "kubeconfig" in given:
            folder = os.path.dirname(os.path.abspath(path))
            given["kubeconfig"] = os.path.join(folder, os.path.expanduser(given["kubeconfig"]))
        access = Access.from_options({**given, "validate_certs": self.get_option("validate_certs")}, os.environ)
        try:
            hosts = self._hosts(access, path, refresh=not cache)
        except ClusterError as error:
            raise AnsibleParserError(redact_text(str(error))) from None
        self.inventory.add_group(GROUP)
        for variables in hosts:
            self._add_host({**variables, **{f"gpu_{name}": value for name, value in given.items()}})

    def _refuse_unknown_options(self, config: dict[str, Any]) -> None:
        """Ansible ignores them, and a misspelt selector or context would pick the wrong machines."""
        known = list(self.option_definitions)
        for name in config:
            if name not in known:
                hints = [f" Did you mean {near}?" for near in difflib.get_close_matches(str(name), known, 1)]
                raise AnsibleParserError(f"{self.NAME} has no option {name}.{''.join(hints)}")

    def _hosts(self, access: Access, path: str, refresh: bool) -> list[Variables]:
        query = [self.get_option(name) for name in ("label_selector", "detect_gpus", "driver_groups")]
        if not self.get_option("cache"):
            return read_hosts(Api(access), *query)
        # One file can name different clusters, through the environment or the current context.
        key = self.get_cache_key(repr((path, access.client_configuration().host, query)))
        hosts = None if refresh else self.cache.get(key)
        if hosts is None:
            hosts = self.cache[key] = read_hosts(Api(access), *query)
        return hosts

    def _add_host(self, variables: Variables) -> None:
        name, node = variables["gpu_node_name"], variables["nvidia_node"]
        for group in (GROUP, *group_names(node)):
            self.inventory.add_host(name, self.inventory.add_group(group))
        if address := pick_address(node["addresses"], self.get_option("address_types")):
            variables["ansible_host"] = address
        for key, value in variables.items():
            self.inventory.set_variable(name, key, value)
        strict = self.get_option("strict")
        self._set_composite_vars(self.get_option("compose"), variables, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)

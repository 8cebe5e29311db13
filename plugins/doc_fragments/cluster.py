# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation that the controller-side modules share. It is their argument spec, too."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  cluster:
    description:
      - How to reach the cluster. Without it, the E(K8S_AUTH_HOST) family of variables applies, then E(KUBECONFIG),
        then C(~/.kube/config).
    type: dict
    suboptions:
      kubeconfig:
        description: A kubeconfig file on the controller. When given, no C(K8S_AUTH_*) variable is read.
        type: path
      context:
        description: The context in that file. Falls back to E(K8S_AUTH_CONTEXT).
        type: str
      host:
        description: The API server's URL. Falls back to E(K8S_AUTH_HOST).
        type: str
      api_key:
        description: A bearer token. Falls back to E(K8S_AUTH_API_KEY), which is the better place for it.
        type: str
      ca_cert:
        description: A file with the cluster's CA certificate. Falls back to E(K8S_AUTH_SSL_CA_CERT).
        type: path
      validate_certs:
        description: Whether to verify the server's certificate. Falls back to E(K8S_AUTH_VERIFY_SSL).
        type: bool
      waive:
        description: Waived findings. E(K8S_AUTH_VERIFY_SSL) can switch verification off only with V(server-unverified).
        type: list
        elements: str
        default: []
      helm_binary:
        description: Helm 3 or 4 on the controller, for the steps that need it.
        type: str
        default: helm
requirements:
  - kubernetes (the Python package, any release but 36.0.0), on the controller
notes:
  - This reaches the cluster from the controller, whichever host the task belongs to, and needs no C(delegate_to).
  - An option that the task leaves out follows the playbooks' variable of the same name, such as C(gpu_context) for
    O(cluster.context). C(module_defaults) for C(group/gpuops.nvidia.cluster) sets O(cluster) for all such modules.
"""

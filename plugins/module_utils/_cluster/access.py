# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How to reach the cluster, for the Kubernetes client and for Helm alike."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .errors import ClusterError

try:
    from kubernetes import __version__ as client_version
    from kubernetes import client, config
except ImportError:
    client_version = ""


@dataclass(frozen=True)
class Access:
    kubeconfig: str = ""
    context: str = ""
    host: str = ""
    api_key: str = field(default="", repr=False)
    ca_cert: str = ""
    validate_certs: bool | None = None
    scratch: str | None = None  # where the client may put the keys from a kubeconfig; it never removes them

    @classmethod
    def from_options(cls, options: Mapping[str, Any], environ: Mapping[str, str], scratch: str | None = None) -> Access:
        """Options win over `K8S_AUTH_*`. A kubeconfig named in the options isn't mixed with another cluster's token."""
        if options.get("kubeconfig"):
            environ = {}

        def pick(option: str, variable: str) -> str:
            return str(options.get(option) or environ.get(f"K8S_AUTH_{variable}", ""))

        validate = options.get("validate_certs")
        if validate is None and environ.get("K8S_AUTH_VERIFY_SSL"):
            validate = environ["K8S_AUTH_VERIFY_SSL"].lower() not in ("false", "no", "off", "0")
        return cls(
            kubeconfig=os.path.expanduser(pick("kubeconfig", "KUBECONFIG")),
            context=pick("context", "CONTEXT"),
            host=pick("host", "HOST"),
            api_key=pick("api_key", "API_KEY").removeprefix("Bearer ").strip(),
            ca_cert=pick("ca_cert", "SSL_CA_CERT"),
            validate_certs=validate,
            scratch=scratch,
        )

    @property
    def by_token_alone(self) -> bool:
        return bool(self.host and self.api_key and not self.kubeconfig)

    def client_configuration(self) -> Any:
        if client_version in ("", "36.0.0"):
            cause = "36.0.0 sends no bearer token" if client_version else "is missing on the controller"
            raise ClusterError(
                f"The Python package kubernetes {cause}. Run: {sys.executable} -m pip install 'kubernetes!=36.0.0'"
            )
        configuration = client.Configuration()
        if not self.by_token_alone:
            self._load_kubeconfig(configuration)
        if self.host:
            configuration.host = self.host if "://" in self.host else f"https://{self.host}"
        if self.ca_cert:
            configuration.ssl_ca_cert = self.ca_cert
        if self.validate_certs is not None:
            configuration.verify_ssl = self.validate_certs
        return configuration

    def _load_kubeconfig(self, configuration: Any) -> None:
        path = self.kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
        try:
            if not self.kubeconfig and not os.path.exists(path) and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(client_configuration=configuration)
            else:
                config.load_kube_config(
                    path, self.context or None, configuration, persist_config=False, temp_file_path=self.scratch
                )
        except Exception as error:
            # A parser's message quotes the file, which holds credentials.
            cause = error if isinstance(error, (config.ConfigException, OSError)) else type(error).__name__
            raise ClusterError(
                f"Can't use the kubeconfig {path}: {cause}\n"
                "Set gpu_kubeconfig, KUBECONFIG, or K8S_AUTH_HOST with K8S_AUTH_API_KEY."
            ) from None

    def helm_environment(self) -> dict[str, str]:
        """Helm gets the token through its environment, so that no command line shows it."""
        variables = {
            "KUBECONFIG": os.devnull if self.by_token_alone else self.kubeconfig,
            "HELM_KUBECONTEXT": self.context,
            "HELM_KUBEAPISERVER": self.host,
            "HELM_KUBETOKEN": self.api_key,
            "HELM_KUBECAFILE": self.ca_cert if self.validate_certs is not False else "",
            "HELM_KUBEINSECURE_SKIP_TLS_VERIFY": "true" if self.validate_certs is False else "",
        }
        return {name: value for name, value in variables.items() if value}

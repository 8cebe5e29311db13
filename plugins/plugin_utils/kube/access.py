# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How to reach the cluster: the options, the K8S_AUTH_* variables and the kubeconfig, made into one connection."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ansible.module_utils.parsing.convert_bool import BOOLEANS_FALSE

from .connection import Connection
from .errors import ClusterError

try:
    from kubernetes import __version__ as client_version
    from kubernetes import client, config
    from kubernetes.config.kube_config import KubeConfigMerger
except ImportError:
    client_version = ""

UNVERIFIED = "server-unverified"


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
            # AWX switches this off by itself for a credential without a CA, so it is nobody's decision.
            switched_off = environ["K8S_AUTH_VERIFY_SSL"].lower() in BOOLEANS_FALSE
            validate = not (switched_off and UNVERIFIED in " ".join(options.get("waive") or ()))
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

    @property
    def server(self) -> str:
        """The URL that `host` stands for."""
        return f"https://{self.host}" if self.host and "://" not in self.host else self.host

    def client_configuration(self) -> Connection:
        if client_version in ("", "36.0.0"):
            cause = "36.0.0 sends no bearer token" if client_version else "is missing on the controller"
            raise ClusterError(
                f"The Python package kubernetes {cause}. Run: {sys.executable} -m pip install 'kubernetes!=36.0.0'"
            )
        loaded = client.Configuration()
        context, cluster, user = ("", {}, {}) if self.by_token_alone else self._load_kubeconfig(loaded)
        # Each time it is asked for a token, the library writes the file's server and keys back into `loaded`.
        transport = copy.copy(loaded)
        if self.host:
            context, transport.host = "", self.server
        if self.ca_cert:
            transport.ssl_ca_cert = self.ca_cert
        if self.validate_certs is not None:
            transport.verify_ssl = self.validate_certs
        if self.api_key:  # it replaces the file's user: the server would prefer a certificate to it
            transport.cert_file = transport.key_file = None
            return Connection(transport, lambda: f"Bearer {self.api_key}", cluster.get("proxy-url"), context=context)

        def authorization() -> str:
            return next((setting["value"] for setting in loaded.auth_settings().values() if setting["value"]), "")

        groups = tuple(user.get("as-groups") or ())
        return Connection(transport, authorization, cluster.get("proxy-url"), user.get("as"), groups, context)

    def _load_kubeconfig(self, configuration: Any) -> tuple[str, Mapping[str, Any], Mapping[str, Any]]:
        """Fills the configuration, and gives the context's name, and its entries for the cluster and the user."""
        path = self.kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
        try:
            files = list(KubeConfigMerger(path).config_files.values())
            if not self.kubeconfig and not files and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(client_configuration=configuration)
                return "", {}, {}
            # For kubectl the first file that names a context decides, and for the library the last.
            name = self.context or next(filter(None, (file.get("current-context") for file in files)), None)
            config.load_kube_config(path, name, configuration, persist_config=False, temp_file_path=self.scratch)
            context = _entry(files, "context", name)
            cluster, user = (_entry(files, kind, context.get(kind)) for kind in ("cluster", "user"))
            return str(name), cluster, user
        except Exception as error:
            # A parser's message quotes the file, which holds credentials.
            cause = error if isinstance(error, (config.ConfigException, OSError)) else type(error).__name__
            raise ClusterError(
                f"Can't use the kubeconfig {path}: {cause}\n"
                "Set gpu_kubeconfig, KUBECONFIG, or K8S_AUTH_HOST with K8S_AUTH_API_KEY."
            ) from None


def _entry(files: Iterable[Mapping[str, Any]], kind: str, name: str | None) -> Mapping[str, Any]:
    entries = (entry for file in files for entry in file.get(f"{kind}s") or ())
    return next((entry[kind] or {} for entry in entries if entry["name"] == name), {})

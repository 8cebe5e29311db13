# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One server and one user, for our own requests and for Helm's."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._host.redaction import remember_texts

_HELMS_OWN = ("HELM_KUBE", "HELM_DRIVER")  # they would name another server, user or store of releases


@dataclass(frozen=True)
class Connection:
    transport: Any = field(repr=False)  # the client library's Configuration: the server, and TLS
    authorization: Callable[[], str] = field(repr=False)  # the header's value, renewed when it has expired
    proxy_url: str | None = field(default=None, repr=False)
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()
    context: str = ""  # the kubeconfig's, if the server is that context's

    @property
    def host(self) -> str:
        return self.transport.host.rstrip("/")

    def headers(self) -> list[tuple[str, str]]:
        authorization = self.authorization()
        remember_texts(authorization.split()[1:])
        headers = [("Authorization", authorization), ("Impersonate-User", self.as_user)]
        headers += [("Impersonate-Group", group) for group in self.as_groups]
        return [(name, value) for name, value in headers if value]

    @contextlib.contextmanager
    def helm_environment(self, folder: str | None) -> Iterator[dict[str, str]]:
        """Gives Helm a kubeconfig with only this connection: it would read the user's settings by rules of its own.

        A token goes through the environment, so that neither a file nor a command line shows it.
        """
        scheme, _, secret = self.authorization().partition(" ")
        login = base64.b64decode(secret).decode("latin-1") if scheme == "Basic" else ""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_HELMS_OWN)}
        with tempfile.NamedTemporaryFile("w", dir=folder, prefix="kubeconfig-") as file:
            json.dump(self._kubeconfig(login), file)
            file.flush()
            yield {**inherited, "KUBECONFIG": file.name, "HELM_KUBETOKEN": "" if login else secret.strip()}

    def _kubeconfig(self, login: str) -> dict[str, Any]:
        transport = self.transport
        username, _, password = login.partition(":")
        entries: dict[str, dict[str, Any]] = {
            "cluster": {
                "server": self.host,
                "certificate-authority": transport.verify_ssl and _absolute(transport.ssl_ca_cert),
                "insecure-skip-tls-verify": not transport.verify_ssl,
                "tls-server-name": getattr(transport, "tls_server_name", None),  # older clients lack it
                "proxy-url": self.proxy_url,
            },
            "user": {
                "client-certificate": _absolute(transport.cert_file),
                "client-key": _absolute(transport.key_file),
                "username": username,
                "password": password,
                "as": self.as_user,
                "as-groups": self.as_groups,
            },
            "context": {"cluster": "gpuops", "user": "gpuops"},
        }
        lists = {
            f"{kind}s": [{"name": "gpuops", kind: {key: value for key, value in entry.items() if value}}]
            for kind, entry in entries.items()
        }
        return {"apiVersion": "v1", "kind": "Config", "current-context": "gpuops", **lists}


def _absolute(path: str | None) -> str | None:
    return path and os.path.abspath(path)

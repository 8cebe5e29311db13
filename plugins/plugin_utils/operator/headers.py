# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Proving that a driver image can get a kernel's headers, through its own sources, proxy and certificates."""

from __future__ import annotations

from collections.abc import Mapping

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ClusterError, DeadlineError
from ..kube.values import lookup
from ..state import labels as label
from .images import driver_container
from .probes import NO_PROGRAM, PodFailed, Probe, run_pod

NO_HEADERS = "kernel-headers-unavailable"
_NETWORK = ("hostNetwork", "dnsPolicy", "dnsConfig", "hostAliases")
_SUBSCRIPTIONS = "/run/secrets/"  # where the operator mounts a RHEL host's entitlement
_APT_FOLDERS = {
    "repoConfig": "/etc/apt/sources.list.d",
    "certConfig": "/usr/local/share/ca-certificates",
}
# It downloads what the driver container installs before its build. Any POSIX shell runs it.
SCRIPT = r"""set -e
kernel=$1
cd "$(mktemp -d)"
if command -v apt-get >/dev/null; then
  case $kernel in *fips*) [ -z "$UBUNTU_PRO_TOKEN" ] || exit 0 ;; esac  # attaching would use up a seat
  [ -z "$(ls -A /usr/local/share/ca-certificates 2>/dev/null)" ] || update-ca-certificates
  apt-get -qq update
  # apt takes a name that it doesn't know for a pattern.
  offered() { apt-cache show "$1" 2>/dev/null | grep -qxF "Package: $1"; }
  for package in "linux-headers-$kernel" "linux-image-$kernel"; do
    offered "$package" || { echo "No source of this image offers $package." >&2; exit 1; }
  done
  apt-get -qq install --download-only --no-install-recommends "linux-headers-$kernel"
  apt-get -qq download "linux-image-$kernel"
  ! offered "linux-modules-$kernel" || apt-get -qq download "linux-modules-$kernel"
elif command -v dnf >/dev/null; then
  major=$(. /etc/os-release && echo "${VERSION_ID%%.*}")
  minor=$(echo "$kernel" | sed -n 's/.*\.el\([0-9]*\)_\([0-9]*\).*/\1.\2/p')
  release=${DNF_RELEASEVER:-${minor:-$major}}
  eus=rhel-$major-for-$(uname -m)
  fetch() { dnf -q -y install --downloadonly "$@" "kernel-headers-$kernel" "kernel-devel-$kernel"; }
  fetch --releasever="$release" --enablerepo="$eus-baseos-eus-rpms,$eus-appstream-eus-rpms" ||
    fetch --releasever="$release" || fetch --releasever="$major"
fi
"""


def prove_headers(api: Api, node: str, kernel: str, driver_pod: Object, probe: Probe) -> None:
    """`driver_pod` is the spec of the node's driver pod. An image without a shell, apt or dnf passes."""
    image = driver_container(driver_pod)["image"]
    try:
        run_pod(api, node, "headers", "The pod that fetches them", headers_pod(driver_pod, kernel), probe)
    except (PodFailed, DeadlineError) as error:
        if NO_PROGRAM not in str(error):
            raise ClusterError(
                f"On {node}, {image} can't get the headers of kernel {kernel}, so it could build no driver.\n{error}\n"
                "The pod uses none of the host's package settings. Give it a proxy in gpu_operator_proxy, sources in "
                "driver.repoConfig or certificates in driver.certConfig; or boot a kernel that its archive has. "
                "This test is yet to be confirmed on NVIDIA's images. "
                f"If you know better, add {NO_HEADERS} to gpu_waive."
            ) from None


def headers_pod(driver_pod: Object, kernel: str) -> Object:
    """The driver's container with its environment, files and network, but no privilege and no hold on the host."""
    driver = driver_container(driver_pod)
    volumes = {volume["name"]: volume for volume in driver_pod.get("volumes") or ()}
    mounts = [
        mount
        for mount in driver.get("volumeMounts") or ()
        if "hostPath" not in volumes[mount["name"]] or mount["mountPath"].startswith(_SUBSCRIPTIONS)
    ]
    no_gpus = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
    container = {
        "name": "headers",
        "image": driver["image"],
        "command": ["sh", "-c", SCRIPT, "sh", kernel],
        "env": [*(entry for entry in driver.get("env") or () if entry["name"] != no_gpus["name"]), no_gpus],
        "envFrom": driver.get("envFrom") or [],
        "volumeMounts": mounts,
    }
    return {
        **{key: driver_pod[key] for key in _NETWORK if key in driver_pod},
        "containers": [container],
        "volumes": [volumes[name] for name in sorted({mount["name"] for mount in mounts})],
    }


def foreseen_driver_pod(api: Api, namespace: str, spec: Object, image: str, labels: Mapping[str, str]) -> Object | None:
    """The pod that the operator will make of a group's settings, as far as package sources go.

    None for a system without apt, whose sources depend on the host's subscription as well.
    """
    if labels.get(label.OS_ID) not in ("ubuntu", "debian"):
        return None
    volumes, mounts = [], []
    for setting, folder in _APT_FOLDERS.items():
        if name := lookup(spec, f"{setting}.name") or lookup(spec, f"{setting}.configMapName"):
            config = api.find(paths.of("configmaps", namespace, name))
            if config is None:
                raise ClusterError(
                    f"The driver's {setting} names the ConfigMap {namespace}/{name}, which doesn't exist, so the "
                    "operator would make no driver pod. Create it."
                )
            volumes.append({"name": setting.lower(), "configMap": {"name": name}})
            files = config.get("data") or ()
            mounts += [{"name": setting.lower(), "mountPath": f"{folder}/{file}", "subPath": file} for file in files]
    container = {
        "name": "nvidia-driver-ctr",
        "image": image,
        "command": ["nvidia-driver"],
        "env": spec.get("env"),
        "envFrom": [{"secretRef": {"name": spec["secretEnv"]}}] if spec.get("secretEnv") else [],
        "volumeMounts": mounts,
    }
    network = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"} if spec.get("hostNetwork") else {}
    return {"containers": [container], "volumes": volumes, **network}

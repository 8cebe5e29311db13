#!/bin/bash
# One lab node's migration as a plain script: no check, no record and no way back. The operator is installed already.
# Usage: by_hand.sh NODE TEST_IMAGE SSH_COMMAND...
set -euo pipefail
source "$(dirname "$0")/steps.sh"

kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data
kubectl label node "$node" gpuops.nvidia/standalone-plugin-

"${ssh[@]}" bash -e <<'END'
sed -i 's/default_runtime_name = "nvidia"/default_runtime_name = "runc"/' /etc/containerd/config.toml
printf 'blacklist nouveau\noptions nouveau modeset=0\n' >/etc/modprobe.d/block-nouveau.conf
DEBIAN_FRONTEND=noninteractive apt-get purge --yes '?installed?name(nvidia)' </dev/null
update-initramfs -u -k all
END
reboot_node

kubectl label node "$node" nvidia.com/gpu.deploy.operands-
validator=(pod --namespace=gpu-operator --selector=app=nvidia-operator-validator --field-selector="spec.nodeName=$node")
until kubectl wait "${validator[@]}" --for=condition=Ready; do patiently; done
prove_and_uncordon

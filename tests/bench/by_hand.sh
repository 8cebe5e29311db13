#!/bin/bash
# One lab node's migration as a plain script: no check, no record and no way back. The operator is installed already.
# Usage: by_hand.sh NODE TEST_IMAGE SSH_COMMAND...
set -euo pipefail
node=$1 image=$2
shift 2
ssh=("$@")
boot_id=/proc/sys/kernel/random/boot_id

patiently() { ((SECONDS < 180)) && sleep 0.5; }

kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data
kubectl label node "$node" gpuops.nvidia/standalone-plugin-

old_boot=$("${ssh[@]}" cat $boot_id)
"${ssh[@]}" bash -e <<'END'
sed -i 's/default_runtime_name = "nvidia"/default_runtime_name = "runc"/' /etc/containerd/config.toml
printf 'blacklist nouveau\noptions nouveau modeset=0\n' >/etc/modprobe.d/block-nouveau.conf
DEBIAN_FRONTEND=noninteractive apt-get purge --yes '?installed?name(nvidia)' </dev/null
update-initramfs -u -k all
END
"${ssh[@]}" systemctl reboot || true
until boot=$("${ssh[@]}" cat $boot_id) && [ "$boot" != "$old_boot" ]; do patiently; done

kubectl label node "$node" nvidia.com/gpu.deploy.operands-
validator=(pod --namespace=gpu-operator --selector=app=nvidia-operator-validator --field-selector="spec.nodeName=$node")
until kubectl wait "${validator[@]}" --for=condition=Ready; do patiently; done
kubectl wait "node/$node" --timeout=120s --for='jsonpath={.status.allocatable.nvidia\.com/gpu}=4'

kubectl create --filename=- <<END
metadata: {name: test-$node}
apiVersion: v1
kind: Pod
spec:
  nodeName: $node
  restartPolicy: Never
  containers:
    - {name: gpu, image: "$image", command: [nvidia-smi, -L], resources: {limits: {nvidia.com/gpu: 1}}}
END
kubectl wait "pod/test-$node" --timeout=60s --for='jsonpath={.status.phase}=Succeeded'
kubectl uncordon "$node"

#!/bin/bash
# One lab node's patch as a plain script: no check and no way back.
# Usage: patch_by_hand.sh NODE TEST_IMAGE SSH_COMMAND...
set -euo pipefail
source "$(dirname "$0")/steps.sh"

"${ssh[@]}" apt-get update
kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data
"${ssh[@]}" 'DEBIAN_FRONTEND=noninteractive apt-get dist-upgrade --yes </dev/null'
reboot_node
kubectl wait "node/$node" --timeout=120s --for="jsonpath={.status.nodeInfo.bootID}=$boot"
prove_and_uncordon

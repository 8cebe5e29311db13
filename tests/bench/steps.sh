# What the plain scripts share. Their arguments are NODE TEST_IMAGE SSH_COMMAND...
node=$1 image=$2
shift 2
ssh=("$@")
boot_id=/proc/sys/kernel/random/boot_id
old_boot=$("${ssh[@]}" cat $boot_id)

patiently() { ((SECONDS < 180)) && sleep 0.5; }

reboot_node() {
    "${ssh[@]}" systemctl reboot || true
    until boot=$("${ssh[@]}" cat $boot_id) && [ "$boot" != "$old_boot" ]; do patiently; done
}

prove_and_uncordon() {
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
}

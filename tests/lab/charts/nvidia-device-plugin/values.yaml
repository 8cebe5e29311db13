image: {repository: nvcr.io/nvidia/k8s-device-plugin, tag: "", pullPolicy: IfNotPresent}
imagePullSecrets: []
config: {name: "", map: {}, default: "", fallbackStrategies: [named, single]}
migStrategy: null
failOnInitError: null
deviceListStrategy: null
deviceIDStrategy: null
runtimeClassName: null
priorityClassName: system-node-critical
updateStrategy: {type: RollingUpdate}
resources: {}
nodeSelector: {}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}]
        - matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]
        - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
devicePlugin: {enabled: true}
gfd: {enabled: false}
mps: {root: /run/nvidia/mps}
nfd:
  image: {tag: v0.15.3}
  enableNodeFeatureApi: false
  postDeleteCleanup: false

nfd: {enabled: true}
psa: {enabled: false}
cdi: {enabled: true, nriPluginEnabled: false}
mig: {strategy: single}
hostPaths: {rootFS: /, driverInstallDir: /run/nvidia/driver}
daemonsets:
  labels: {}
  annotations: {}
  priorityClassName: system-node-critical
  tolerations: &tolerations [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  updateStrategy: RollingUpdate
  rollingUpdate: {maxUnavailable: "1"}
operator:
  repository: nvcr.io/nvidia
  image: gpu-operator
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  runtimeClass: nvidia
  cleanupCRD: false
  upgradeCRD: true
  tolerations: []
  resources: {}
validator:
  <<: &operand {imagePullPolicy: IfNotPresent, imagePullSecrets: [], env: [], resources: {}}
  repository: nvcr.io/nvidia
  image: gpu-operator
  plugin: {env: []}
driver:
  <<: *operand
  enabled: true
  repository: nvcr.io/nvidia
  image: driver
  version: "580.126.20"
  kernelModuleType: auto
  usePrecompiled: false
  nvidiaDriverCRD: {enabled: false, deployDefaultCR: true, driverType: gpu, nodeSelector: {}}
  startupProbe: {initialDelaySeconds: 60, periodSeconds: 10, timeoutSeconds: 60, failureThreshold: 120}
  rdma: {enabled: false, useHostMofed: false}
  manager: {repository: nvcr.io/nvidia/cloud-native, image: k8s-driver-manager, version: v0.11.0, env: []}
  repoConfig: {configMapName: ""}
  certConfig: {name: ""}
  licensingConfig: {secretName: "", nlsEnabled: true}
  kernelModuleConfig: {name: ""}
  secretEnv: ""
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 1
    maxUnavailable: 25%
    waitForCompletion: {timeoutSeconds: 0, podSelector: ""}
    gpuPodDeletion: {force: false, timeoutSeconds: 300, deleteEmptyDir: false}
    drain: {enable: false, force: false, podSelector: "", timeoutSeconds: 300, deleteEmptyDir: false}
toolkit:
  <<: *operand
  enabled: true
  repository: nvcr.io/nvidia/k8s
  image: container-toolkit
  version: v1.19.1
  installDir: /usr/local/nvidia
devicePlugin:
  <<: *operand
  enabled: true
  repository: nvcr.io/nvidia
  image: k8s-device-plugin
  version: v0.19.3
  args: []
  config: {create: false, name: "", default: "", data: {}}
  mps: {root: /run/nvidia/mps}
gfd: {<<: *operand, enabled: true, repository: nvcr.io/nvidia, image: k8s-device-plugin, version: v0.19.3}
migManager:
  <<: *operand
  enabled: true
  repository: nvcr.io/nvidia/cloud-native
  image: k8s-mig-manager
  version: v0.14.2
  config: {create: false, name: "", default: all-disabled, data: {}}
# The stand-in controller runs none of these.
dcgmExporter:
  {<<: *operand, enabled: true, repository: nvcr.io/nvidia/k8s, image: dcgm-exporter, version: 4.5.3-4.8.2-distroless}
dcgm: {<<: *operand, enabled: false, repository: nvcr.io/nvidia/cloud-native, image: dcgm, version: 4.5.2-1-ubuntu22.04}
nodeStatusExporter: {<<: *operand, enabled: false, repository: nvcr.io/nvidia, image: gpu-operator}
gds: {<<: *operand, enabled: false, repository: nvcr.io/nvidia/cloud-native, image: nvidia-fs, version: 2.27.3}
gdrcopy: {<<: *operand, enabled: false, repository: nvcr.io/nvidia/cloud-native, image: gdrdrv, version: v2.5.2}
sandboxWorkloads: {enabled: false, defaultWorkload: container}
node-feature-discovery:
  worker: {tolerations: *tolerations}

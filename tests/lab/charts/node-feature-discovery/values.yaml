image: {repository: registry.k8s.io/nfd/node-feature-discovery, tag: ""}
imagePullSecrets: []
postDeleteCleanup: true
master: {tolerations: []}
worker: {tolerations: [], nodeSelector: {}}
gc: {tolerations: []}

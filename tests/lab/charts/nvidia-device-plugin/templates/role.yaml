apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-nvidia-device-plugin-role
  labels: {app.kubernetes.io/instance: {{ .Release.Name }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- if .Values.gfd.enabled }}
  - {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [get, create, update]}
{{- end }}

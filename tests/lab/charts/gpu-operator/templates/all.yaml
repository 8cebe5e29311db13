{{- $chart := printf "%s-%s" .Chart.Name .Chart.Version }}
{{- $selector := dict "app" "gpu-operator" "app.kubernetes.io/component" "gpu-operator" }}
{{- $labels := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
{{- $labels = merge $labels (dict "helm.sh/chart" $chart "app.kubernetes.io/version" .Chart.AppVersion) }}
{{- $_ := set $labels "app.kubernetes.io/component" "gpu-operator" }}
{{- $values := deepCopy .Values }}
{{- $driver := $values.driver }}
{{- $crd := $driver.nvidiaDriverCRD }}
{{- $_ := set $driver "version" (toString $driver.version) }}
{{- $_ := set $driver "useNvidiaDriverCRD" $crd.enabled }}
{{- $_ := unset $driver "nvidiaDriverCRD" }}
{{- $_ := set $driver.upgradePolicy "podDeletion" $driver.upgradePolicy.gpuPodDeletion }}
{{- $_ := unset $driver.upgradePolicy "gpuPodDeletion" }}
{{- $_ := set $values.validator "version" ($values.validator.version | default .Chart.AppVersion) }}
{{- $_ := set $values.daemonsets "labels" (merge (dict "helm.sh/chart" $chart) $values.daemonsets.labels) }}
{{- range $part := list $values.devicePlugin $values.migManager }}
{{- if and $part.config.create $part.config.data }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $part.config.name }}, namespace: {{ $.Release.Namespace }}}
data: {{ toJson $part.config.data }}
---
{{- end }}
{{- $_ := set $part "config" (pick $part.config "name" "default") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: gpu-operator, namespace: {{ .Release.Namespace }}, labels: {{ toJson $labels }}}
spec:
  replicas: 1
  selector: {matchLabels: {{ toJson $selector }}}
  template:
    metadata: {labels: {{ merge (dict) $selector $labels | toJson }}}
    spec:
      tolerations: {{ toJson .Values.operator.tolerations }}
      containers:
        {{- with .Values.operator }}
        - name: gpu-operator
          image: {{ .repository }}/{{ .image }}:{{ .version | default $.Chart.AppVersion }}
          command: [gpu-operator]
        {{- end }}
---
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: cluster-policy, labels: {{ toJson $labels }}}
spec:
  operator: {runtimeClass: {{ .Values.operator.runtimeClass }}}
  {{- $parts := "hostPaths daemonsets validator mig psa cdi driver toolkit devicePlugin gfd migManager" }}
  {{- range splitList " " (print $parts " dcgm dcgmExporter nodeStatusExporter gds gdrcopy sandboxWorkloads") }}
  {{ . }}: {{ get $values . | toJson }}
  {{- end }}
{{- if .Values.operator.upgradeCRD }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-operator-upgrade-crd
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: "hook-succeeded,before-hook-creation"}
spec:
  template:
    spec:
      restartPolicy: OnFailure
      tolerations: {{ toJson .Values.operator.tolerations }}
      containers:
        {{- with .Values.operator }}
        - name: upgrade-crd
          image: {{ .repository }}/{{ .image }}:{{ .version | default $.Chart.AppVersion }}
          command: [manage-crds, apply]
        {{- end }}
{{- end }}
{{- if and $crd.enabled $crd.deployDefaultCR }}
---
apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata: {name: default}
spec:
  driverType: {{ $crd.driverType }}
  tolerations: {{ toJson .Values.daemonsets.tolerations }}
  {{- with $crd.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  {{- pick $driver "repository" "image" "version" "kernelModuleType" "usePrecompiled" "manager" | toYaml | nindent 2 }}
{{- end }}

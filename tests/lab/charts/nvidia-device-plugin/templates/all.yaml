{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) }}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default (print "v" .Chart.AppVersion)) }}
{{- $selector := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
{{- $configMap := .Values.config.name | default (empty .Values.config.map | ternary "" (print $name "-configs")) }}
{{- $parts := list }}
{{- if .Values.devicePlugin.enabled }}
{{- $parts = append $parts (list "" "nvidia-device-plugin" "/var/lib/kubelet/device-plugins") }}
{{- $parts = append $parts (list "-mps-control-daemon" "mps-control-daemon" .Values.mps.root) }}
{{- end }}
{{- if .Values.gfd.enabled }}
{{- $features := "/etc/kubernetes/node-feature-discovery/features.d" }}
{{- $parts = append $parts (list "-gpu-feature-discovery" "gpu-feature-discovery" $features) }}
{{- end }}
{{- if .Values.config.map }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $configMap }}, namespace: {{ .Release.Namespace }}}
data: {{ toJson .Values.config.map }}
{{- end }}
{{- range $part := $parts }}
{{- $command := index $part 1 }}
{{- $mps := eq $command "mps-control-daemon" | ternary (dict "nvidia.com/mps.capable" "true") dict }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}{{ first $part }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- toYaml $selector | nindent 4 }}
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/version: {{ .Chart.AppVersion }}
    helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
spec:
  selector: {matchLabels: {{ toJson $selector }}}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  template:
    metadata:
      labels: {{ toJson $selector }}
      {{- if .Values.config.map }}
      annotations: {checksum/config: "{{ toJson .Values.config.map | sha256sum }}"}
      {{- end }}
    spec:
      priorityClassName: {{ .Values.priorityClassName }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with merge $mps .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if $configMap }}
      initContainers:
        - name: {{ $command }}-init
          image: {{ $image }}
          command: [config-manager]
          env:
            - {name: ONESHOT, value: "true"}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CONFIG_FILE_SRCDIR, value: /available-configs}
            - {name: CONFIG_FILE_DST, value: /config/config.yaml}
            - {name: DEFAULT_CONFIG, value: "{{ .Values.config.default }}"}
            - {name: FALLBACK_STRATEGIES, value: "{{ join "," .Values.config.fallbackStrategies }}"}
          volumeMounts: [{name: available-configs, mountPath: /available-configs}, {name: config, mountPath: /config}]
      {{- end }}
      containers:
        - name: {{ $command }}-ctr
          image: {{ $image }}
          command: [{{ $command }}]
          resources: {{ toJson .Values.resources }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            {{- $flags := dict "MIG_STRATEGY" .Values.migStrategy "FAIL_ON_INIT_ERROR" .Values.failOnInitError }}
            {{- $_ := set $flags "DEVICE_LIST_STRATEGY" .Values.deviceListStrategy }}
            {{- $_ := set $flags "DEVICE_ID_STRATEGY" .Values.deviceIDStrategy }}
            {{- $_ := set $flags "CONFIG_FILE" (empty $configMap | ternary nil "/config/config.yaml") }}
            {{- range $key, $value := $flags }}
            {{- if not (kindIs "invalid" $value) }}
            - {name: {{ $key }}, value: "{{ $value }}"}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: output, mountPath: {{ last $part }}}
            {{- if $configMap }}
            - {name: config, mountPath: /config}
            {{- end }}
      volumes:
        - {name: output, hostPath: {path: {{ last $part }}}}
        {{- if $configMap }}
        - {name: available-configs, configMap: {name: {{ $configMap }}}}
        - {name: config, emptyDir: {}}
        {{- end }}
{{- end }}
{{- end }}

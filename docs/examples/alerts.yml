# Prometheus rules for status.prom and diagnose.prom. They assume a status every few minutes, and a daily diagnose.
---
groups:
  - name: gpuops
    rules:
      - alert: GpuStatusStale
        expr: time() - gpuops_report_timestamp_seconds{report="status"} > 1800
        labels: {severity: warning}
        annotations:
          summary: No status of {{ $labels.cluster }} for 30 minutes, so its other alerts rest on old data.
      - alert: GpuStatusMissing
        expr: absent(gpuops_report_timestamp_seconds{report="status"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Prometheus gets no status.prom.
      - alert: GpuDiagnosisStale
        expr: time() - gpuops_report_timestamp_seconds{report="diagnose"} > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: No diagnosis of {{ $labels.cluster }} for more than a day.
      - alert: GpuStatusIncomplete
        expr: gpuops_report_unseen{report="status"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: status can't read all of {{ $labels.cluster }}. Its report says what.
      - alert: GpuTurnAbandoned
        expr: gpuops_turn_start_timestamp_seconds and on (cluster) gpuops_run_at_work == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.operation }} has left {{ $labels.node }} out of service. status names the next command."
      - alert: GpuTurnLong
        expr: time() - gpuops_turn_start_timestamp_seconds > 2 * 3600 and on (cluster) gpuops_run_at_work == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} has had {{ $labels.node }} out of service for two hours."
      - alert: GpuNodeNotServing
        expr: max by (cluster, node) (gpuops_node_info{status=~"not-ready|no-gpus|degraded"})
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} doesn't offer all its GPUs. Run diagnose."
      - alert: GpuDiagnosisError
        expr: gpuops_findings{report="diagnose", severity="error"} > 0
        labels: {severity: critical}
        annotations:
          summary: diagnose has found {{ $labels.id }} on {{ or $labels.node "the cluster" }}.

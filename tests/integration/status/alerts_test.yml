# For `promtool test rules`. The clock starts at 0. Each alert has a case in which it fires, and a near miss.
---
rule_files: [../../../docs/examples/alerts.yml]
evaluation_interval: 5m
tests:
  - name: reports that stop coming
    interval: 5m
    input_series:
      - {series: 'gpuops_report_timestamp_seconds{cluster="a",report="status"}', values: 0x330}
      - {series: 'gpuops_report_timestamp_seconds{cluster="a",report="diagnose"}', values: 0x330}
      - {series: 'gpuops_report_timestamp_seconds{cluster="b",report="status"}', values: 0+300x330}
    alert_rule_test:
      - {alertname: GpuStatusStale, eval_time: 30m}
      - alertname: GpuStatusStale
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: a, report: status, severity: warning}
            exp_annotations: {summary: "No status of a for 30 minutes, so its other alerts rest on old data."}
      - {alertname: GpuDiagnosisStale, eval_time: 25h}
      - alertname: GpuDiagnosisStale
        eval_time: 27h
        exp_alerts:
          - exp_labels: {cluster: a, report: diagnose, severity: warning}
            exp_annotations: {summary: No diagnosis of a for more than a day.}
      - {alertname: GpuStatusMissing, eval_time: 1h}

  - name: a diagnosis, and no status
    interval: 5m
    input_series:
      - {series: 'gpuops_report_timestamp_seconds{cluster="a",report="diagnose"}', values: 0x12}
      - {series: 'gpuops_findings{cluster="a",report="diagnose",node="gpu-2",id="driver-version-mismatch",severity="error"}', values: 1x12}
      - {series: 'gpuops_findings{cluster="a",report="diagnose",id="no-gpu-nodes",severity="error"}', values: 1x12}
      - {series: 'gpuops_findings{cluster="a",report="diagnose",node="gpu-1",id="node-out-of-service",severity="warning"}', values: 1x12}
    alert_rule_test:
      - alertname: GpuStatusMissing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {report: status, severity: warning}
            exp_annotations: {summary: Prometheus gets no status.prom.}
      - alertname: GpuDiagnosisError
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cluster: a, report: diagnose, node: gpu-2, id: driver-version-mismatch, severity: critical}
            exp_annotations: {summary: diagnose has found driver-version-mismatch on gpu-2.}
          - exp_labels: {cluster: a, report: diagnose, id: no-gpu-nodes, severity: critical}
            exp_annotations: {summary: diagnose has found no-gpu-nodes on the cluster.}

  - name: the run in a was killed, and that in b is at work
    interval: 5m
    input_series:
      - {series: 'gpuops_run_at_work{cluster="a"}', values: 0x30}
      - {series: 'gpuops_run_at_work{cluster="b"}', values: 1x30}
      - {series: 'gpuops_turn_start_timestamp_seconds{cluster="a",node="gpu-1",operation="migrate"}', values: 0x30}
      - {series: 'gpuops_turn_start_timestamp_seconds{cluster="b",node="gpu-2",operation="repair"}', values: 0x30}
    alert_rule_test:
      - {alertname: GpuTurnAbandoned, eval_time: 5m}
      - alertname: GpuTurnAbandoned
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: a, node: gpu-1, operation: migrate, severity: critical}
            exp_annotations: {summary: migrate has left gpu-1 out of service. status names the next command.}
      - {alertname: GpuTurnLong, eval_time: 2h}
      - alertname: GpuTurnLong
        eval_time: 125m
        exp_alerts:
          - exp_labels: {cluster: b, node: gpu-2, operation: repair, severity: warning}
            exp_annotations: {summary: repair has had gpu-2 out of service for two hours.}

  - name: a node that goes from bad to worse, and one in its turn
    interval: 5m
    input_series:
      - {series: 'gpuops_node_info{cluster="a",node="gpu-1",status="degraded"}', values: 1 1 stale}
      - {series: 'gpuops_node_info{cluster="a",node="gpu-1",status="no-gpus"}', values: _ _ 1 1 1}
      - {series: 'gpuops_node_info{cluster="a",node="gpu-2",status="out"}', values: 1x4}
      - {series: 'gpuops_report_unseen{cluster="a",report="status"}', values: 0x4}
      - {series: 'gpuops_report_unseen{cluster="b",report="status"}', values: 2x4}
      - {series: 'gpuops_report_unseen{cluster="a",report="diagnose"}', values: 1x4}
    alert_rule_test:
      - {alertname: GpuNodeNotServing, eval_time: 10m}
      - alertname: GpuNodeNotServing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: a, node: gpu-1, severity: critical}
            exp_annotations: {summary: gpu-1 doesn't offer all its GPUs. Run diagnose.}
      - alertname: GpuStatusIncomplete
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: b, report: status, severity: warning}
            exp_annotations: {summary: status can't read all of b. Its report says what.}

# Prometheus rules for infermux. They need no particular job name. The thresholds are a start: set
# those for failures and waiting from what your clients were promised.
groups:
  - name: infermux
    rules:
      - record: job_model:infermux_requests:rate5m
        expr: sum by (job, model) (rate(infermux_requests_total{model!=""}[5m]))

      - alert: InfermuxDown
        expr: up == 0 and on (job, instance) last_over_time(infermux_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: Check that the process runs, and that it was not killed for its memory.

      - alert: InfermuxNotReady
        expr: infermux_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready"
          description: It is still loading, is stopping, or has no model that can answer. See /_infermux/models.

      - alert: InfermuxModelNotReady
        expr: infermux_model_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has no worker on {{ $labels.instance }}"
          description: Its Python workers keep dying or failing to start. The log has their tracebacks.

      - alert: InfermuxModelLoadFailed
        expr: max by (job, model, version) (infermux_model_load_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The present files of {{ $labels.model }} do not load"
          description: An older version may still be serving. /_infermux/models has the error.

      - alert: InfermuxRolloutRejected
        expr: time() - max by (job, model, version) (infermux_rollout_verdict_timestamp_seconds{verdict="rejected"}) < 3600
        labels: {severity: warning}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} was rejected"
          description: The stable version serves on. `infermux rollout status` gives the reason.

      - alert: InfermuxRolloutRecordFailed
        expr: infermux_rollout_record_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read or write the rollout record of {{ $labels.model }}"
          description: No candidate is tried, and a replica that starts may stay unready. The log has the cause.

      - alert: InfermuxRequestsFailing
        expr: |
          sum by (job, model) (rate(infermux_requests_total{code=~"5..", code!="503"}[5m]))
            / job_model:infermux_requests:rate5m > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} fail"
          description: Run with --request-log-errors to see each failure and its cause.

      - alert: InfermuxRequestsShed
        expr: |
          sum by (job, model) (
            rate(infermux_requests_total{code="503"}[5m])
              or rate(infermux_requests_total{api="service", code="429"}[5m])
          )
            / job_model:infermux_requests:rate5m > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} are shed"
          description: The model cannot keep up, or has no worker. If it is ready, add replicas or instances.

      - alert: InfermuxRequestsRefused
        expr: |
          sum by (job, model) (rate(infermux_requests_total{code=~"4..", code!~"429|499"}[5m]))
            / job_model:infermux_requests:rate5m > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} are refused as wrong"
          description: Its inputs or versions may have changed, or its clients' keys. Run with --request-log-errors.

      - alert: InfermuxQueueSlow
        expr: |
          sum by (job, model) (rate(infermux_stage_seconds_total{stage="queue"}[5m]))
            / sum by (job, model) (rate(nv_inference_request_success[5m]) > 0) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests wait {{ $value | humanizeDuration }} for {{ $labels.model }}"
          description: The model is close to its limit. Add replicas or instances.

      - alert: InfermuxModelStalled
        expr: |
          min_over_time(nv_inference_pending_request_count[2m]) > 0
            and increase(nv_inference_exec_count[2m]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has requests waiting on {{ $labels.instance }}, and finishes none"
          description: A run is stuck, or takes minutes.

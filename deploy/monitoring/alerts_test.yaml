# For `promtool test rules`. Beside each fault is something well, or briefly unwell, that must stay quiet.
rule_files: [alerts.yaml]
tests:
  - name: replicas
    interval: 1m
    input_series:
      - {series: 'up{job="j", instance="dead"}', values: 1 0+0x20}
      - {series: 'infermux_build_info{job="j", instance="dead"}', values: 1 stale}
      - {series: 'up{job="other", instance="not-ours"}', values: 0+0x20}
      - {series: 'infermux_ready{job="j", instance="stuck"}', values: 0+0x20}
      - {series: 'infermux_ready{job="j", instance="starting"}', values: 0+0x8 1+0x12}
    promql_expr_test:
      - expr: sum by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="InfermuxDown", instance="dead"}', value: 1}
          - {labels: '{alertname="InfermuxNotReady", instance="stuck"}', value: 1}

  - name: models
    interval: 1m
    input_series:
      - {series: 'infermux_model_ready{job="j", model="dying"}', values: 0+0x20}
      - {series: 'infermux_model_ready{job="j", model="restarted"}', values: 1+0x13 0 1+0x5}
      - {series: 'infermux_model_load_failed{job="j", instance="a", model="bad", version="2"}', values: 1+0x20}
      - {series: 'infermux_model_load_failed{job="j", instance="b", model="bad", version="2"}', values: 1+0x20}
      - {series: 'nv_inference_pending_request_count{job="j", model="stuck"}', values: 3+0x20}
      - {series: 'nv_inference_exec_count{job="j", model="stuck"}', values: 7+0x20}
      - {series: 'nv_inference_pending_request_count{job="j", model="busy"}', values: 3+0x20}
      - {series: 'nv_inference_exec_count{job="j", model="busy"}', values: 7+1x20}
    promql_expr_test:
      - expr: sum by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="InfermuxModelNotReady", model="dying"}', value: 1}
          - {labels: '{alertname="InfermuxModelLoadFailed", model="bad"}', value: 1}
          - {labels: '{alertname="InfermuxModelStalled", model="stuck"}', value: 1}

  - name: rollouts
    interval: 1m
    input_series:
      - {series: 'infermux_rollout_verdict_timestamp_seconds{job="j", model="bad", version="2", verdict="rejected"}', values: 4000+0x80}
      - {series: 'infermux_rollout_verdict_timestamp_seconds{job="j", model="old", version="2", verdict="rejected"}', values: 60+0x80}
      - {series: 'infermux_rollout_verdict_timestamp_seconds{job="j", model="good", version="2", verdict="promoted"}', values: 4000+0x80}
      - {series: 'infermux_rollout_record_failed{job="j", model="cut-off"}', values: 1+0x80}
      - {series: 'infermux_rollout_record_failed{job="j", model="blip"}', values: 0+0x68 1+0x11}
    promql_expr_test:
      - expr: sum by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="InfermuxRolloutRejected", model="bad"}', value: 1}
          - {labels: '{alertname="InfermuxRolloutRecordFailed", model="cut-off"}', value: 1}

  - name: traffic
    interval: 1m
    input_series:
      - {series: 'infermux_requests_total{job="j", model="failing", api="v2_http", code="200"}', values: 0+90x20}
      - {series: 'infermux_requests_total{job="j", model="failing", api="service", code="500"}', values: 0+5x20}
      - {series: 'infermux_requests_total{job="j", model="failing", api="v2_grpc", code="504"}', values: 0+5x20}
      - {series: 'infermux_requests_total{job="j", model="full", api="v2_grpc", code="200"}', values: 0+98x20}
      - {series: 'infermux_requests_total{job="j", model="full", api="v2_grpc", code="503"}', values: 0+2x20}
      - {series: 'nv_inference_request_success{job="j", model="full"}', values: 0+98x20}
      - {series: 'infermux_stage_seconds_total{job="j", model="full", stage="queue"}', values: 0+49x20}
      - {series: 'infermux_requests_total{job="j", model="crowded", api="service", code="200"}', values: 0+50x20}
      - {series: 'infermux_requests_total{job="j", model="crowded", api="service", code="429"}', values: 0+50x20}
      - {series: 'infermux_requests_total{job="j", model="changed", api="tfserving_rest", code="400"}', values: 0+10x20}
      - {series: 'infermux_requests_total{job="j", model="well", api="v2_http", code="200"}', values: 0+100x20}
      - {series: 'infermux_requests_total{job="j", model="well", api="v2_http", code="500"}', values: 0+1x20}
      - {series: 'infermux_requests_total{job="j", model="well", api="v2_http", code="400"}', values: 0+20x20}
      - {series: 'infermux_requests_total{job="j", model="well", api="v2_http", code="429"}', values: 0+100x20}
      - {series: 'infermux_requests_total{job="j", model="well", api="v2_http", code="499"}', values: 0+100x20}
      - {series: 'nv_inference_request_success{job="j", model="well"}', values: 0+100x20}
      - {series: 'infermux_stage_seconds_total{job="j", model="well", stage="queue"}', values: 0+1x20}
      - {series: 'infermux_requests_total{job="j", model="idle", api="v2_http", code="200"}', values: 5+0x20}
      - {series: 'infermux_requests_total{job="j", model="idle", api="v2_http", code="500"}', values: 5+0x20}
      - {series: 'infermux_requests_total{job="j", api="v2_http", code="404"}', values: 0+100x20}
    promql_expr_test:
      - expr: sum by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="InfermuxRequestsFailing", model="failing"}', value: 1}
          - {labels: '{alertname="InfermuxRequestsShed", model="full"}', value: 1}
          - {labels: '{alertname="InfermuxRequestsShed", model="crowded"}', value: 1}
          - {labels: '{alertname="InfermuxRequestsRefused", model="changed"}', value: 1}
          - {labels: '{alertname="InfermuxQueueSlow", model="full"}', value: 1}
    alert_rule_test:
      - alertname: InfermuxRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: j, model: failing, severity: critical}
            exp_annotations:
              summary: 10% of requests to failing fail
              description: Run with --request-log-errors to see each failure and its cause.

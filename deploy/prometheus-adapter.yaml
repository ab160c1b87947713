# Values for the prometheus-adapter chart. They give the autoscaler each pod's mean queue time for a
# request, over all its models; an idle pod has 0.
rules:
  custom:
    - seriesQuery: nv_inference_queue_duration_us{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: infermux_queue_microseconds
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(nv_inference_queue_duration_us{<<.LabelMatchers>>}[1m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(nv_inference_request_success{<<.LabelMatchers>>}[1m])), 0.001)

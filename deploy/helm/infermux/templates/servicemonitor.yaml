{{- if .Values.serviceMonitor.enabled }}
{{- if and .Values.keys.secretName (not .Values.serviceMonitor.keySecretName) }}
{{- fail "with keys, a scrape needs one too: set serviceMonitor.keySecretName" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "infermux.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "infermux.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      {{- with .Values.serviceMonitor.keySecretName }}
      authorization:
        credentials: {name: {{ quote . }}, key: key}
      {{- end }}
{{- end }}

apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "infermux.metadata" . | nindent 2 }}
data:
  {{- merge (dict "settings.toml" .Values.settings) .Values.settingsFiles | toYaml | nindent 2 }}

{{- define "infermux.name" -}}
{{ contains "infermux" .Release.Name | ternary .Release.Name (printf "%s-infermux" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "infermux.selector" -}}
app.kubernetes.io/name: infermux
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "infermux.labels" -}}
{{ include "infermux.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "infermux.metadata" -}}
name: {{ include "infermux.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "infermux.labels" . | nindent 2 }}
{{- end }}

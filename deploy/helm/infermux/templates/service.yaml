apiVersion: v1
kind: Service
metadata:
  {{- include "infermux.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if .Values.service.headless }}
  clusterIP: None
  {{- end }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector:
    {{- include "infermux.selector" . | nindent 4 }}
  ports:
    {{- $tls := not (empty .Values.tls.secretName) }}
    - {name: http, port: 8000, targetPort: http, appProtocol: {{ ternary "https" "http" $tls }}}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: {{ ternary "https" "kubernetes.io/h2c" $tls }}}
---
# Apart, so that a Service of type LoadBalancer does not publish the plain metrics port.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "infermux.name" . | trunc 55 | trimSuffix "-" }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "infermux.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "infermux.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8002, targetPort: metrics}

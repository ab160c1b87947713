{{- if and (has "/mnt/models" .Values.models.targets) (not .Values.models.volume) }}
{{- fail "there are no models: set models.volume, or give URLs in models.targets" }}
{{- end }}
{{- if and .Values.tls.requireClientCertificates (not .Values.tls.secretName) }}
{{- fail "tls.requireClientCertificates needs tls.secretName" }}
{{- end }}
{{- $security := deepCopy .Values.podSecurityContext }}
{{- if .Values.state.volume }}
{{- /* A new volume belongs to root, unless the pod names a group for it. */}}
{{- $security = merge $security (dict "fsGroup" ($security.runAsGroup | default 1000) "fsGroupChangePolicy" "OnRootMismatch") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "infermux.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "infermux.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "infermux.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Values.serviceAccountName | quote }}
      automountServiceAccountToken: false
      # A Service called infermux would set INFERMUX_* variables, which are read as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 5 }}
      securityContext: {{ toJson $security }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "infermux.selector" . | nindent 14 }}
      containers:
        - name: infermux
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            {{- range .Values.models.targets }}
            - {{ quote . }}
            {{- end }}
            - --host=0.0.0.0
            - --log-format=json
            - --config=/run/infermux/settings/settings.toml
            - --wait-for-models-secs={{ int .Values.models.waitSeconds }}
            - --drain-delay-secs={{ int .Values.drain.delaySeconds }}
            - --exit-timeout-secs={{ int .Values.drain.timeoutSeconds }}
            {{- if .Values.state.volume }}
            - --state=/mnt/state
            {{- end }}
            {{- if .Values.keys.secretName }}
            - --api-keys=/run/infermux/keys/keys.toml
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/run/infermux/tls/tls.crt
            - --tls-key=/run/infermux/tls/tls.key
            {{- end }}
            {{- if .Values.tls.requireClientCertificates }}
            - --tls-client-ca=/run/infermux/tls/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if .Values.models.volume }}
          # Where module:Object is imported from.
          workingDir: /mnt/models
          {{- end }}
          env: {{ toJson .Values.env }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # On the metrics port, probes need no certificate. The server is live while it loads,
          # however long that takes.
          startupProbe:
            httpGet: {path: /_infermux/live, port: metrics}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /_infermux/live, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /_infermux/ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole folders, since a file mounted with subPath never changes.
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: settings, mountPath: /run/infermux/settings, readOnly: true}
            {{- if .Values.models.volume }}
            - {name: models, mountPath: /mnt/models, readOnly: true}
            {{- end }}
            {{- if .Values.state.volume }}
            - {name: state, mountPath: /mnt/state}
            {{- end }}
            {{- if .Values.keys.secretName }}
            - {name: keys, mountPath: /run/infermux/keys, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /run/infermux/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: scratch
          emptyDir: {{ toJson .Values.scratch }}
        - name: settings
          configMap: {name: {{ include "infermux.name" . | quote }}}
        {{- with .Values.models.volume }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.state.volume }}
        - name: state
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.keys.secretName }}
        - name: keys
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}

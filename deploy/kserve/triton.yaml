# For a storageUri that holds a Triton repository. Choose it with `runtime: infermux-triton`.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: infermux-triton
  annotations:
    serving.kserve.io/server-type: tritonserver
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2, grpc-v2]
  supportedModelFormats:
    - {name: onnx, version: "1"}
    - {name: pytorch, version: "1"}
    - {name: tensorflow, version: "1"}
    - {name: tensorflow, version: "2"}
    - {name: tensorrt, version: "8"}
    - {name: tensorrt, version: "10"}
    - {name: triton, version: "2"}
  containers:
    - name: kserve-container
      image: infermux:0.1.0
      args:
        - tritonserver
        - --model-repository=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
        - --drain-delay-secs=5
        - --exit-timeout-secs=20
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      # The port opens when the models have loaded.
      startupProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 2
        failureThreshold: 900
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        timeoutSeconds: 5
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
  volumes:
    - name: scratch
      emptyDir: {}

# For a storageUri that holds one model, as its library saved it. Choose it with `runtime: infermux`.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: infermux
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v1, v2, grpc-v2]
  supportedModelFormats:
    - {name: huggingface, version: "1"}
    - {name: lightgbm, version: "3"}
    - {name: lightgbm, version: "4"}
    - {name: mlflow, version: "1"}
    - {name: mlflow, version: "2"}
    - {name: onnx, version: "1"}
    - {name: sklearn, version: "1"}
    - {name: xgboost, version: "1"}
    - {name: xgboost, version: "2"}
  containers:
    - name: kserve-container
      image: infermux:0.1.0
      args:
        - serve
        - /mnt/models
        - --model-name={{.Name}}
        - --kserve-v1
        - --http-port=8080
        - --grpc-port=9000
        - --metrics-port=8080
        - --drain-delay-secs=5
        - --exit-timeout-secs=20
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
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

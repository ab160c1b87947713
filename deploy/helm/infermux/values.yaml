image:
  # Build it from deploy/Containerfile, and push it where the cluster can pull it.
  repository: infermux
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

models:
  # What `infermux serve` is given: paths, object-store URLs or module:Object.
  targets: [/mnt/models]
  # Any volume source, such as `persistentVolumeClaim: {claimName: models}`. It is mounted
  # read-only at /mnt/models.
  volume: {}
  # How long a folder may be absent or empty at start.
  waitSeconds: 300

state:
  # Where services' tasks are kept, such as `persistentVolumeClaim: {claimName: tasks}`. All the pods
  # mount it, at /mnt/state. Without it, each pod has its own tasks, and they go when it does.
  volume: {}

# The text of the --config file. Running pods pick up changes.
settings: ""
# Files to put beside it, by name, such as golden requests.
settingsFiles: {}

keys:
  # A Secret with the API key file as `keys.toml`.
  secretName: ""
tls:
  # A Secret with `tls.crt` and `tls.key`.
  secretName: ""
  # Admit only clients with a certificate that the Secret's `ca.crt` signed.
  requireClientCertificates: false

extraArgs: []
env: []
# For an object store's credentials: `[{secretRef: {name: store}}]`.
envFrom: []

replicas: 2
# Thread pools follow a CPU limit, and swaps of versions respect the memory limit.
resources:
  requests: {cpu: "1", memory: 2Gi}
  limits: {memory: 2Gi}
# The emptyDir at /tmp, which holds the copies of models from object stores. With a sizeLimit, set
# --store-cache-size well below it.
scratch: {}

drain:
  # Longer than it takes for the cluster's proxies to stop sending requests to a pod.
  delaySeconds: 10
  # What sequences, streams and running requests then get.
  timeoutSeconds: 30

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the rule in deploy/prometheus-adapter.yaml, or another source of its metric.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # The mean time that a request waits in a queue.
  queueMicroseconds: 20000

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 15s
  # With `keys`: a Secret that holds, as `key`, the secret of one with the scope `read`.
  keySecretName: ""
  labels: {}

service:
  type: ClusterIP
  # No address of its own, for gRPC clients that balance among the pods themselves.
  headless: false
  # ClientIP keeps a client's sequences on one pod.
  sessionAffinity: None
  annotations: {}

serviceAccountName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
affinity: {}

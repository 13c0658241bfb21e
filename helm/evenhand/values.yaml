nameOverride: ""
fullnameOverride: ""

# No image is published: build the three from docker/ and push them to a registry of yours.
imageRegistry: ""
imagePullSecrets: []
image:
  repository: evenhand
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent

# An OpenAI-compatible server of your own. Several URLs are replicas of one model.
upstream:
  urls: []
  apiKeySecret: {name: "", key: api-key}

auth:
  # A Secret with `api-keys` (comma-separated), `metrics-key`, `vllm-key` with vLLM workers, and
  # `conflict-log-key` with the conflict log.
  # Without it the chart makes one at install and keeps it across upgrades. Argo CD and `helm template` cannot
  # read the old one back, so set this there.
  existingSecret: ""

# The conflict log stores questions and document text, so it is off until this names a Secret with a URL such as
# postgresql://USER:PASSWORD@HOST/DATABASE. All replicas share that database.
conflictLog:
  urlSecret: {name: "", key: url}

# The proxy's own settings, as in its YAML file. They go into a ConfigMap, so keys belong in Secrets.
config: {}
#  reader: {threshold: 0.5, recall: 0.8}  # from `evenhand calibrate`
#  options: {detect: rules}  # no detection calls, for an upstream that bills each one; prose is not compared
#  monitor: {control_share: 0.05}

# More variables and volumes, for the proxy and the audit.
env: []
envFrom: []
volumes: []
volumeMounts: []

replicas: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 20
  cpuPercent: 60
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

drain:
  # A stopping pod serves on for this long, until load balancers have dropped it.
  delaySeconds: 5
  # Then its running streams get this long to finish.
  seconds: 120
startupSeconds: 60

# One process uses one core. A CPU limit would only add throttling.
resources:
  requests: {cpu: "1", memory: 256Mi}
  limits: {memory: 1Gi}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# For every pod. The images name their own non-root users.
podSecurityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
serviceAccount:
  annotations: {}

service:
  type: ClusterIP
  port: 8000
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # Streams need response buffering off, and a read timeout longer than the longest answer.
  annotations: {}

# vLLM workers accept the proxy and the audit only.
networkPolicy:
  enabled: true
  # Peers that may reach the proxy, Prometheus and the ingress controller included. Empty admits all.
  from: []
  # Egress rules for the proxy and the audit, besides DNS and the vLLM workers. Empty allows all.
  # Include the conflict log's database.
  egress: []
  # Further peers of the vLLM workers, such as a Prometheus.
  vllmFrom: []

# GPU workers with the plugin.
vllm:
  # `auto` runs them unless `upstream` or `config` names a backend.
  enabled: auto
  image:
    repository: evenhand-vllm
    tag: ""
    pullPolicy: IfNotPresent
  # A small placeholder. The served model also detects conflicts, so check yours with `evenhand calibrate`.
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  args: []
  replicas: 1
  # For each worker. More than one shards the model by tensor parallelism.
  gpus: 1
  hfTokenSecret: {name: "", key: token}
  env: []
  # Weights and compiled kernels: one claim for each worker, or one existing claim for all.
  cache:
    size: 100Gi
    storageClass: ""
    existingClaim: ""
  sharedMemory: 8Gi
  startupSeconds: 1800
  resources:
    requests: {cpu: "4", memory: 24Gi}
  runtimeClassName: ""
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

# The first two need the Prometheus Operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  alertLabels: {}
  # Alerts to leave out, by name.
  disabled: []
  # Numbers to replace, by the names in files/rules.yaml: {dcrFloor: 0.7}
  thresholds: {}
  # Where your copy of docs/runbook.md is. Each alert then links to its section.
  runbookUrl: ""
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Audits the proxy's backend with the proxy's settings.
audit:
  job:
    enabled: false
    # The Job runs again when this or anything else about it changes.
    run: ""
  cronJob:
    enabled: false
    schedule: "0 3 * * 0"
    timeZone: Etc/UTC
  image:
    repository: evenhand-audit
    tag: ""
    pullPolicy: IfNotPresent
  shards: 4
  # For `evenhand audit run`.
  args: [--cases, "100"]
  # Gates that fail the Job, such as overview/defaults/dcr>=0.8
  require: []
  deadlineSeconds: 86400
  # Every shard writes here, so it must be ReadWriteMany. It outlives the release.
  volume:
    size: 10Gi
    storageClass: ""
    existingClaim: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

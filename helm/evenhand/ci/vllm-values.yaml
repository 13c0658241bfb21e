# GPU workers, audited now and every week.
imageRegistry: registry.example.com/team
imagePullSecrets: [{name: registry}]
config:
  require_rebalancing: true
vllm:
  enabled: true
  replicas: 2
  gpus: 2
  args: [--max-model-len, 8192]
  hfTokenSecret: {name: huggingface}
  cache: {storageClass: fast}
  runtimeClassName: nvidia
  nodeSelector: {pool: gpu}
networkPolicy:
  vllmFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
audit:
  job: {enabled: true}
  cronJob: {enabled: true}
  require: [overview/defaults/dcr>=0.8]

# Workers and a hosted model side by side, on Secrets and volumes that already exist.
auth: {existingSecret: evenhand-keys}
config:
  models:
    hosted:
      upstream: https://models.example.com/v1
      upstream_api_key_env: HOSTED_KEY
      options: {rebalance: off}
  capture: {folder: /captures}
env:
  - name: HOSTED_KEY
    valueFrom:
      secretKeyRef: {name: hosted, key: api-key}
volumes:
  - name: captures
    persistentVolumeClaim: {claimName: captures}
volumeMounts:
  - {name: captures, mountPath: /captures}
podLabels: {team: search}
podAnnotations: {example.com/owner: search}
tolerations: [{key: dedicated, operator: Exists}]
podDisruptionBudget: {maxUnavailable: 25%}
vllm:
  enabled: true
  cache: {existingClaim: models}
audit:
  cronJob: {enabled: true}
  args: [--model, hosted, --data, /captures]
  volume: {existingClaim: audits}

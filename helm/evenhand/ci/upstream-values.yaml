# In front of a hosted model, with everything that serves and watches the proxy.
upstream:
  urls: [https://models.example.com/v1]
  apiKeySecret: {name: upstream}
conflictLog:
  urlSecret: {name: conflict-database}
config:
  conflict_log: {max_age_days: 14}
  options: {mode: on, merge: off}
  monitor: {control_share: 0.05}
  limits: {body_bytes: 33554432}
autoscaling: {enabled: true}
ingress:
  enabled: true
  className: nginx
  host: evenhand.example.com
  tlsSecret: evenhand-tls
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "600"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m
networkPolicy:
  from:
    - namespaceSelector: {matchLabels: {evenhand-client: "true"}}
  egress:
    - ports: [{port: 443}, {port: 5432}]
serviceMonitor:
  enabled: true
  labels: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  labels: {release: kube-prometheus-stack}
  alertLabels: {team: search}
  disabled: [EvenhandSlowAnswers]
  thresholds: {dcrFloor: 0.7}
  runbookUrl: https://docs.example.com/evenhand/runbook
dashboard: {enabled: true}

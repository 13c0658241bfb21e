# Alerts show at http://127.0.0.1:9093. To be paged, give a receiver its pagerduty_configs, slack_configs,
# email_configs or webhook_configs, then: docker compose restart alertmanager
route:
  receiver: warnings
  group_by: [alertname, model]
  routes:
    - receiver: pages
      matchers: ['severity="critical"']

receivers:
  - name: pages
  - name: warnings

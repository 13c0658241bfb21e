# The proxy, Prometheus, Alertmanager and Grafana, on this machine's loopback only. In this directory:
#   docker compose up --build                                     an embedded model on the CPU
#   EVENHAND_UPSTREAM=https://host/v1 docker compose up --build   in front of a remote model
#   docker compose --env-file gpu.env up --build                  with vLLM on a GPU
#   docker compose run --rm keys show                             the generated keys and passwords
# conflict-log.yaml adds the conflict log on PostgreSQL.
name: evenhand

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-after-keys: &after-keys
  keys: {condition: service_completed_successfully}

services:
  keys:
    <<: *confined
    restart: "no"
    image: python:3.14-slim-trixie
    entrypoint: [python, /etc/evenhand/keys.py, /keys]
    network_mode: none
    read_only: true
    cap_add: [CHOWN]
    # `show` prints keys, which must not reach a log.
    logging: {driver: none}
    volumes:
      - ./keys.py:/etc/evenhand/keys.py:ro
      - keys:/keys

  proxy:
    <<: *confined
    image: evenhand-compose${EVENHAND_UPSTREAM:+-proxy}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      # Without an upstream this is empty, which builds the embedded image.
      target: ${EVENHAND_UPSTREAM:+proxy}
      args: [TORCH_INDEX]
    entrypoint: [sh, /etc/evenhand/with-keys.sh, /keys]
    command: [evenhand, serve, --config, /etc/evenhand/evenhand.yaml]
    environment:
      - EVENHAND_UPSTREAM
      - EVENHAND_UPSTREAM_API_KEY
      - EVENHAND_MODEL
      - EVENHAND_API_KEYS
      - EVENHAND_OPTIONS__REBALANCE
      - EVENHAND_CONFLICT_LOG__URL
      - HF_TOKEN
    ports: ["127.0.0.1:${PROXY_PORT:-8000}:8000"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    init: true
    read_only: true
    tmpfs: [/tmp]
    # Longer than drain_seconds, so that running streams finish.
    stop_grace_period: 130s
    volumes:
      - ./evenhand.yaml:/etc/evenhand/evenhand.yaml:ro
      - ./with-keys.sh:/etc/evenhand/with-keys.sh:ro
      - keys:/keys:ro
      - proxy:/var/lib/evenhand
    depends_on: *after-keys

  vllm:
    <<: *confined
    profiles: [gpu]
    image: evenhand-vllm
    build:
      context: ..
      dockerfile: docker/vllm.Dockerfile
    command: ${VLLM_MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct} ${VLLM_ARGS:-}
    environment: [HF_TOKEN]
    shm_size: 8g
    volumes: ["vllm:/home/vllm/.cache"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.17.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/evenhand/files/rules.yaml:/etc/prometheus/rules.yaml:ro
      - keys:/keys:ro
      - prometheus:/prometheus
    depends_on: *after-keys

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.35.1
    ports: ["127.0.0.1:${ALERTMANAGER_PORT:-9093}:9093"]
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *confined
    image: grafana/grafana:13.4.1
    group_add: ["472"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /keys/grafana-password
      # Looking needs no login; changing anything does.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/evenhand/dashboards/evenhand.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/evenhand.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/evenhand.yaml:ro
      - ../helm/evenhand/files/dashboard.json:/etc/evenhand/dashboards/evenhand.json:ro
      - keys:/keys:ro
      - grafana:/var/lib/grafana
    depends_on: *after-keys

volumes:
  keys:
  proxy:
  vllm:
  prometheus:
  alertmanager:
  grafana:

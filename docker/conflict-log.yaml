# Adds the conflict log on PostgreSQL. It stores questions and document text. In this directory:
#   docker compose -f compose.yaml -f conflict-log.yaml up --build
services:
  proxy:
    environment:
      # with-keys.sh adds the generated password.
      EVENHAND_CONFLICT_LOG__URL: postgresql://evenhand@postgres/evenhand
    group_add: ["999"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:18.6
    user: "999:999"
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}
    environment:
      POSTGRES_USER: evenhand
      POSTGRES_PASSWORD_FILE: /keys/postgres-password
    shm_size: 256m
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=evenhand]
      interval: 5s
      start_period: 1m
    volumes:
      - keys:/keys:ro
      - postgres:/var/lib/postgresql
    depends_on:
      keys: {condition: service_completed_successfully}

volumes:
  postgres:

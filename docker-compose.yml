# Two teams, each with its own Redis, workers and Flower, and one PostgreSQL. See docs/deploy.md.
# No password has a default: they come from .env. Ports are published on 127.0.0.1 only.
name: shunter

x-shunter: &shunter
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s

x-shared-settings: &shared-settings
  AIRFLOW__CORE__MULTI_TEAM: "True"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution
  AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST: >-
    [{"name": "team_a", "team_name": "team_a", "classpath": "shunter.bundles.LocalBundle",
    "kwargs": {"path": "/dags/team_a"}},
    {"name": "team_b", "team_name": "team_b", "classpath": "shunter.bundles.LocalBundle",
    "kwargs": {"path": "/dags/team_b"}}]

x-team-a-broker: &team-a-broker
  AIRFLOW__TEAM_A___CELERY__BROKER_URL: redis://:${TEAM_A_REDIS_PASSWORD:?see docs/deploy.md}@redis-team-a:6379/0

x-team-b-broker: &team-b-broker
  AIRFLOW__TEAM_B___CELERY__BROKER_URL: redis://:${TEAM_B_REDIS_PASSWORD:?see docs/deploy.md}@redis-team-b:6379/0

x-database-settings: &database-settings
  <<: *shared-settings
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://shunter:${POSTGRES_PASSWORD:?see docs/deploy.md}@postgres:5432/shunter

x-executors: &executors
  AIRFLOW__CORE__EXECUTOR: LocalExecutor;team_a=CeleryExecutor;team_b=CeleryExecutor

x-control-settings: &control-settings
  <<: [*database-settings, *executors, *team-a-broker, *team-b-broker]

x-vault-settings: &vault-settings
  <<: *control-settings
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?see docs/deploy.md}

# What sends tasks or looks at them reaches the database and every broker. A worker is on its team's network alone.
x-control: &control
  <<: *shunter
  environment: *control-settings
  networks: [database, team-a, team-b]
  depends_on:
    setup: {condition: service_completed_successfully}
    redis-team-a: {condition: service_healthy}
    redis-team-b: {condition: service_healthy}

# The Dag processor and the triggerers run authors' code, and get no broker.
x-dag-reader: &dag-reader
  <<: *shunter
  environment: *database-settings
  networks: [database]
  depends_on:
    setup: {condition: service_completed_successfully}

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 30s

x-redis: &redis
  image: redis:7-alpine
  user: redis
  restart: unless-stopped
  stop_grace_period: 30s
  # The settings come on stdin, so that the password is in no process's arguments.
  command:
    - sh
    - -c
    - |
      exec redis-server - <<END
      bind 0.0.0.0
      port 6379
      dir /data
      appendonly yes
      maxmemory-policy noeviction
      requirepass "$$REDISCLI_AUTH"
      END
  healthcheck:
    <<: *probe
    test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]

x-worker: &worker
  <<: *shunter
  # Longer than --drain-timeout, so that a worker hands back what is still running before it would be killed.
  stop_grace_period: 5m
  healthcheck:
    <<: *probe
    test: [CMD, shunter, health]

x-flower: &flower
  <<: *shunter
  healthcheck:
    <<: *probe
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:5555/healthcheck')"]

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    stop_grace_period: 1m
    environment:
      POSTGRES_USER: shunter
      POSTGRES_DB: shunter
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/deploy.md}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      <<: *probe
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, shunter]

  redis-team-a:
    <<: *redis
    environment:
      REDISCLI_AUTH: ${TEAM_A_REDIS_PASSWORD:?see docs/deploy.md}
    volumes: [redis-team-a:/data]
    networks: [team-a]

  redis-team-b:
    <<: *redis
    environment:
      REDISCLI_AUTH: ${TEAM_B_REDIS_PASSWORD:?see docs/deploy.md}
    volumes: [redis-team-b:/data]
    networks: [team-b]

  setup:
    <<: *shunter
    command: [teams, create, team_a, team_b]
    restart: "no"
    environment: *database-settings
    networks: [database]
    depends_on:
      postgres: {condition: service_healthy}

  worker-team-a:
    <<: *worker
    command: [worker, --team, team_a, --drain-timeout, 270s]
    environment:
      <<: [*shared-settings, *team-a-broker]
    volumes: [./dags/team_a:/dags/team_a:ro]
    networks: [team-a]
    depends_on:
      redis-team-a: {condition: service_healthy}

  worker-team-b:
    <<: *worker
    command: [worker, --team, team_b, --drain-timeout, 270s]
    environment:
      <<: [*shared-settings, *team-b-broker]
    volumes: [./dags/team_b:/dags/team_b:ro]
    networks: [team-b]
    depends_on:
      redis-team-b: {condition: service_healthy}

  scheduler:
    <<: *control
    command: [scheduler]

  dag-processor:
    <<: *dag-reader
    command: [dag-processor]
    environment:
      <<: [*database-settings, *executors]
    volumes: [./dags:/dags:ro]

  triggerer-team-a:
    <<: *dag-reader
    command: [triggerer, --team-name, team_a]
    volumes: [./dags/team_a:/dags/team_a:ro]

  triggerer-team-b:
    <<: *dag-reader
    command: [triggerer, --team-name, team_b]
    volumes: [./dags/team_b:/dags/team_b:ro]

  flower-team-a:
    <<: *flower
    command: [flower, --team, team_a, --hostname, 0.0.0.0, --port, "5555"]
    environment:
      <<: [*shared-settings, *team-a-broker]
      AIRFLOW__TEAM_A___CELERY__FLOWER_BASIC_AUTH: team_a:${TEAM_A_FLOWER_PASSWORD:?see docs/deploy.md}
    ports: ["127.0.0.1:5555:5555"]
    networks: [team-a]
    depends_on:
      redis-team-a: {condition: service_healthy}

  flower-team-b:
    <<: *flower
    command: [flower, --team, team_b, --hostname, 0.0.0.0, --port, "5555"]
    environment:
      <<: [*shared-settings, *team-b-broker]
      AIRFLOW__TEAM_B___CELERY__FLOWER_BASIC_AUTH: team_b:${TEAM_B_FLOWER_PASSWORD:?see docs/deploy.md}
    ports: ["127.0.0.1:5556:5555"]
    networks: [team-b]
    depends_on:
      redis-team-b: {condition: service_healthy}

  metrics:
    <<: *control
    command: [metrics, --hostname, 0.0.0.0, --port, "9808"]
    environment:
      <<: *control-settings
      AIRFLOW__SHUNTER__METRICS_BASIC_AUTH: prometheus:${METRICS_PASSWORD:?see docs/deploy.md}
    ports: ["127.0.0.1:9808:9808"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9808/healthcheck')"]

  api-server:
    <<: *control
    command: [api-server, --hostname, 0.0.0.0, --port, "8080"]
    environment:
      <<: *vault-settings
      AIRFLOW__TEAM_A___SHUNTER__FLOWER_URL: http://127.0.0.1:5555
      AIRFLOW__TEAM_B___SHUNTER__FLOWER_URL: http://127.0.0.1:5556
    # Its first password, and the key that signs its tokens.
    volumes: [api-server:/var/lib/shunter]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health')"]

  # For commands: docker compose run --rm shunter status
  shunter:
    <<: *control
    command: [status]
    environment: *vault-settings
    restart: "no"
    profiles: [commands]

networks:
  database:
  team-a:
  team-b:

volumes:
  api-server:
  postgres:
  redis-team-a:
  redis-team-b:

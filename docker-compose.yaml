# Airflow with Pitstop, on Postgres. Run `make .env` first; docs/deployment.md has the rest.
name: pitstop

x-airflow: &airflow
  build: .
  restart: unless-stopped
  env_file: .env # also for your AIRFLOW_CONN_* variables
  environment:
    AIRFLOW__CORE__EXECUTOR: ${EXECUTOR:-LocalExecutor}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/postgres
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis:6379/0
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run make .env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run make .env}
    AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run make .env}
    AIRFLOW__API__BASE_URL: ${AIRFLOW__API__BASE_URL:-http://localhost:8080}
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__PARALLELISM: "8"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/state/passwords.json
    AIRFLOW__LOGGING__BASE_LOG_FOLDER: /opt/airflow/state/logs
    AIRFLOW__PITSTOP__AUDIT_PATH: ${AIRFLOW__PITSTOP__AUDIT_PATH:-/opt/airflow/state/audit}
    PITSTOP_CLUSTERS: /opt/airflow/clusters
  volumes:
    - ./include/clusters:/opt/airflow/clusters:ro
    - state:/opt/airflow/state
  depends_on:
    migrate: { condition: service_completed_successfully }

x-patience: &patience
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck: { <<: *patience, interval: 5s, test: [CMD, pg_isready, --host, localhost, --username, airflow] }

  migrate:
    <<: *airflow
    restart: "no"
    command: [db, migrate]
    depends_on:
      postgres: { condition: service_healthy }

  api-server:
    <<: *airflow
    command: [api-server]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8080/api/v2/monitor/health')"]

  dag-processor:
    <<: *airflow
    command: [dag-processor]
    healthcheck: { <<: *patience, test: [CMD, airflow, jobs, check, --local, --job-type, DagProcessorJob] }

  scheduler:
    <<: *airflow
    command: [scheduler, --skip-serve-logs] # the logs are on a shared volume
    healthcheck: { <<: *patience, test: [CMD, airflow, jobs, check, --local, --job-type, SchedulerJob] }

  triggerer:
    <<: *airflow
    command: [triggerer, --skip-serve-logs]
    healthcheck: { <<: *patience, test: [CMD, airflow, jobs, check, --local, --job-type, TriggererJob] }

  # EXECUTOR=CeleryExecutor docker compose --profile celery up --scale worker=3
  redis:
    profiles: [celery]
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?run make .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    healthcheck: { <<: *patience, test: [CMD, redis-cli, ping] }

  worker:
    <<: *airflow
    profiles: [celery]
    command: [celery, worker, --skip-serve-logs, --concurrency, "4"]
    healthcheck:
      <<: *patience
      test: [CMD, celery, --app, airflow.providers.celery.executors.celery_executor.app, inspect, ping]

  # docker compose up sandbox: `make up` in a container. It binds only loopback, so it shares the host's.
  sandbox:
    profiles: [sandbox]
    build: .
    network_mode: host
    working_dir: /opt/pitstop
    entrypoint: [python, -m, pitstop_sandbox, up, --directory, /tmp/sandbox]

volumes:
  database:
  state:

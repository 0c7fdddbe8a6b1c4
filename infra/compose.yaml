# A Prefect server on Postgres, and a worker for the pool `draftset`. From a checkout:
#
#   export POSTGRES_PASSWORD=... DRAFTSET_SSH=~/draftset-ssh DRAFTSET_RECIPES=~/recipes
#   docker compose -f infra/compose.yaml up --build --detach
#
# The UI has no login and can show the secrets in blocks, so its port is on loopback only.
name: draftset

# One image, so that the server and the worker have the same Prefect.
x-draftset: &draftset
  build:
    context: ..
    dockerfile: infra/Dockerfile
  restart: unless-stopped
  init: true

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which is off while the database is first being made.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 24

  server:
    <<: *draftset
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4200/api/health")
      interval: 10s
      retries: 18

  worker:
    <<: *draftset
    # Servers and leases are filed by machine, so the name must outlast the container.
    hostname: draftset-worker
    # Copied, because ssh refuses a config that another user owns.
    command:
      - sh
      - -c
      - cp -rT /ssh /root/.ssh && exec prefect worker start --pool draftset --type process
    environment:
      PREFECT_API_URL: http://server:4200/api
      PREFECT_CLIENT_MAX_RETRIES: "8"
      DO_NOT_TRACK: "1"
      XDG_STATE_HOME: /data/state
      XDG_CACHE_HOME: /data/cache
      # Passed on where they are set. Blocks can hold the first three instead.
      SGLANG_API_KEY:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      HF_TOKEN:
    volumes:
      - worker:/data
      - ${DRAFTSET_SSH:?name a folder with an ssh config, key and known_hosts}:/ssh:ro
      - ${DRAFTSET_RECIPES:?name the folder of your recipes}:/recipes
    working_dir: /recipes
    # Time for a live run to save its work and free the GPUs.
    stop_grace_period: 90s
    depends_on:
      server: {condition: service_healthy}

volumes:
  postgres:
  worker:

# PROJECT=/path/to/project STAGE_PASSWORD=... docker compose -f deploy/compose.yaml up
# The project's folder must be writable for user 1000. Its .env holds the values of the feeds' ${NAME}s.
name: loadbay

x-loadbay: &loadbay
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    STAGE_PASSWORD: ${STAGE_PASSWORD:?choose a password for the stage}
    LOADBAY_STAGE: postgresql://loadbay:$${STAGE_PASSWORD}@stage/loadbay
  env_file:
    - path: ${PROJECT:?name the folder of the project}/.env
      required: false
  volumes:
    - ${PROJECT}:/project
  depends_on:
    stage:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 1m

services:
  stage:
    image: postgres:15
    environment:
      POSTGRES_USER: loadbay
      POSTGRES_PASSWORD: ${STAGE_PASSWORD}
    volumes:
      - stage:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, loadbay]
      interval: 5s
      retries: 20
    restart: unless-stopped

  portal:
    <<: *loadbay
    command: [serve, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *loadbay
    command: [worker]
    deploy:
      replicas: 2

volumes:
  stage:

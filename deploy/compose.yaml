# Two replicas on PostgreSQL, behind nginx on this machine's port 4321. See docs/operations.md.
name: redpoll

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Containerfile
  # Only nginx can reach a replica, from some address of the private network that Compose makes.
  command: >-
    serve --state postgresql://redpoll@database/redpoll --listen 0.0.0.0:4321 --allow-plain-http
    --trusted-proxy 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    REDPOLL_ADMIN_TOKEN: ${REDPOLL_ADMIN_TOKEN:?choose an admin token}
  depends_on:
    database:
      condition: service_healthy
  healthcheck:
    # The image has no other client.
    test: [CMD, redpoll, job, list, --server, "http://127.0.0.1:4321"]
    interval: 5s
    retries: 12
  restart: unless-stopped
  stop_grace_period: 15s

services:
  database:
    image: docker.io/library/postgres:17
    environment:
      POSTGRES_USER: redpoll
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, on which it does not listen while it is being set up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=redpoll]
      interval: 2s
      retries: 30
    restart: unless-stopped

  first:
    <<: *replica
    volumes: [first:/var/lib/redpoll]

  second:
    <<: *replica
    volumes: [second:/var/lib/redpoll]

  front:
    image: docker.io/library/nginx:1.28
    volumes: [./nginx.conf:/etc/nginx/nginx.conf:ro]
    # For real devices, give nginx a certificate, and publish port 443 in place of this.
    ports: ["127.0.0.1:4321:4321"]
    depends_on:
      first: { condition: service_healthy, restart: true }
      second: { condition: service_healthy, restart: true }
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:4321/healthz"]
      interval: 5s
    restart: unless-stopped

volumes:
  database:
  first:
  second:

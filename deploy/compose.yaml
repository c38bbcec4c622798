# One NATS and one Redis, set to lose nothing that they have acknowledged.
# Servers and runners run on the hosts themselves, all with one --key-file. See docs/operating.md.
#
#   export STORE_PASSWORD=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up -d --wait
name: rekindle

services:
  nats:
    image: nats:2.15-alpine
    command: [--config, /etc/nats/rekindle.conf]
    configs:
      - {source: nats, target: /etc/nats/rekindle.conf}
    ports: ["${STORE_ADDRESS:-127.0.0.1}:4222:4222"]
    volumes: ["nats:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8222/healthz"]
      interval: 2s

  redis:
    image: redis:8-alpine
    command: [redis-server, --requirepass, "${STORE_PASSWORD:?make one with openssl rand -hex 32}",
      --appendonly, "yes", --appendfsync, always, --maxmemory, 2gb, --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${STORE_PASSWORD}
    ports: ["${STORE_ADDRESS:-127.0.0.1}:6379:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s

configs:
  nats:
    content: |
      http: 127.0.0.1:8222
      jetstream { store_dir: /data, sync_interval: always }
      authorization { user: rekindle, password: "${STORE_PASSWORD}" }

volumes:
  nats:
  redis:

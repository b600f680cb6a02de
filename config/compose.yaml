# NATS, two API versions side by side, and the service that answers DApps for the first. docs/deploying.md has the steps.
name: fuelcast

x-fuelcast: &fuelcast
  env_file: fuelcast.env
  depends_on: [nats]
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# These win over fuelcast.env.
x-environment: &environment
  FUEL_NODE_URL: ${FUEL_NODE_URL:?the node, as a container reaches it}
  NATS_URL: nats://nats:4222
  NATS_INBOX_PREFIX: _PUBLISHER
  NATS_USER: publisher
  NATS_PASSWORD: ${PUBLISHER_PASSWORD:?a password that starts with a letter}
  HTTP_ADDR: 0.0.0.0:8080
  # A folder, because a mounted file goes stale when an editor replaces it.
  ENV_FILE: /etc/fuelcast/counters

services:
  nats:
    image: docker.io/library/nats:2.15.1-alpine
    command: [--config, /etc/nats/nats-in-compose.conf]
    environment:
      PUBLISHER_PASSWORD: ${PUBLISHER_PASSWORD:?a password that starts with a letter}
      SERVE_PASSWORD: ${SERVE_PASSWORD:?a password that starts with a letter}
      DAPP_PASSWORD: ${DAPP_PASSWORD:?a password that starts with a letter}
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:9222:9222"]
    volumes:
      - ./nats.conf:/etc/nats/nats.conf:ro
      - ./nats-in-compose.conf:/etc/nats/nats-in-compose.conf:ro
      - nats:/data
    restart: unless-stopped

  fuelcast-0-1:
    <<: *fuelcast
    # Each version stays on a release that writes its schemas.
    image: ${IMAGE_0_1:-fuelcast:0.1.2}
    environment:
      <<: *environment
      API_VERSION: "0.1"
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["./counters/0.1:/etc/fuelcast/counters:ro", "archive:/var/lib/fuelcast"]

  fuelcast-0-2:
    <<: *fuelcast
    image: ${IMAGE_0_2:-fuelcast:0.1.2}
    environment:
      <<: *environment
      API_VERSION: "0.2"
    ports: ["127.0.0.1:8082:8080"]
    volumes: ["./counters/0.2:/etc/fuelcast/counters:ro", "archive:/var/lib/fuelcast"]

  serve-0-1:
    <<: *fuelcast
    image: ${IMAGE_0_1:-fuelcast:0.1.2}
    command: [serve]
    # It faces the public, so it has a login that can only read, and none of the publishers' settings.
    env_file: serve.env
    environment:
      NATS_URL: nats://nats:4222
      NATS_INBOX_PREFIX: _INBOX.serve
      NATS_USER: serve
      NATS_PASSWORD: ${SERVE_PASSWORD:?a password that starts with a letter}
      API_VERSION: "0.1"
      HTTP_ADDR: 0.0.0.0:8080
      SERVE_ADDR: 0.0.0.0:8090
    ports: ["127.0.0.1:8083:8080", "127.0.0.1:8090:8090"]
    volumes: ["archive:/var/lib/fuelcast:ro"]

volumes:
  nats:
  # Used with ARCHIVE_URL=/var/lib/fuelcast in fuelcast.env. Each version has its own folders there.
  archive:

# One broker with its private Redis. docs/deploying.md says how to start it.

services:
  redmq:
    build:
      context: ..
      dockerfile: deploy/Containerfile
    image: redmq
    restart: unless-stopped
    environment:
      REDMQ_ADMIN_USER: ${REDMQ_ADMIN_USER:-admin}
      REDMQ_ADMIN_PASSWORD: ${REDMQ_ADMIN_PASSWORD:?choose a password for the administrator}
    # These have no TLS, so they are published to this machine alone.
    ports:
      - "127.0.0.1:6672:6672"
      - "127.0.0.1:5672:5672"
      - "127.0.0.1:15672:15672"
    volumes:
      - data:/data
    ulimits:
      nofile: 65536
    # Longer than the server allows itself.
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:15672/readyz', timeout=4)"]
      interval: 5s
      timeout: 5s
      # Redis loads its data first.
      start_period: 10m

volumes:
  data:

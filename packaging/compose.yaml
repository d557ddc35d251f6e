# saltgate on its embedded engine, with Postgres, at http://127.0.0.1:8000:
#   POSTGRES_PASSWORD=$(openssl rand -hex 16) SALTGATE_ADMIN_PASSWORD=… docker compose -f packaging/compose.yaml up
# Keep both values in packaging/.env: Postgres takes its password on the first start only.
name: saltgate

services:
  saltgate:
    build: ..
    init: true
    restart: unless-stopped
    environment:
      SALTGATE_DATABASE: postgres://saltgate:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/saltgate
      SALTGATE_ADMIN_PASSWORD: ${SALTGATE_ADMIN_PASSWORD:?set it to the first password of the user admin}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - saltgate:/var/lib/saltgate
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    stop_grace_period: 1m
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: saltgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=saltgate]
      interval: 2s
      retries: 30

volumes:
  saltgate:
  postgres:

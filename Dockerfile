FROM rust:1.95-slim-bookworm AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo install --locked --path . --root /out

FROM debian:bookworm-slim
# The authorities are for OIDC providers and for Postgres or etcd over TLS.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/saltgate --shell /usr/sbin/nologin saltgate \
    && install -d -o saltgate -g saltgate -m 0700 /var/lib/saltgate
COPY --from=build /out/bin/saltgate /usr/local/bin/saltgate
USER 10001:10001
WORKDIR /var/lib/saltgate
VOLUME /var/lib/saltgate
ENV SALTGATE_DATA_DIR=/var/lib/saltgate SALTGATE_LISTEN=0.0.0.0:8000
EXPOSE 8000
ENTRYPOINT ["saltgate"]
# Publish the port on loopback or behind a TLS proxy, or replace this with a command that names a certificate.
CMD ["serve", "--allow-plain-http"]

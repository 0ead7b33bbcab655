# docs/install.md says how to run the image. It needs tuning/docker/seccomp.json.
FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
# The authorities are for OAuth endpoints, and for TLS peers where no trust store is set.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/bobbin --shell /usr/sbin/nologin bobbin \
    && install --directory --owner bobbin --group bobbin /var/lib/bobbin
COPY --from=build /out/bin/bobbin /usr/local/bin/bobbin
COPY tuning/docker/server.properties /etc/bobbin/server.properties
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/bobbin
VOLUME /var/lib/bobbin
EXPOSE 9092 19092 9644
ENTRYPOINT ["bobbin", "serve", "/etc/bobbin/server.properties"]

# The two bases must have the same glibc, or the runtime a newer one.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
# glibc, libgcc and CA certificates, with no shell.
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo install --locked --path . --profile "${PROFILE}" --root /out && mkdir /out/archive

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="fuelcast" \
      org.opencontainers.image.description="Publishes the Fuel blockchain to NATS" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE docs/licences.md /usr/share/doc/fuelcast/
COPY --from=build /out/bin/fuelcast /usr/local/bin/fuelcast
# For ARCHIVE_URL. A new volume that is mounted here takes on its owner.
COPY --from=build --chown=65532:65532 /out/archive /var/lib/fuelcast
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV HTTP_ADDR=0.0.0.0:8080 SERVE_ADDR=0.0.0.0:8090
EXPOSE 8080 8090
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["/usr/local/bin/fuelcast", "health"]
# With no shell in between, SIGTERM reaches fuelcast, which commits and hands its leases over.
STOPSIGNAL SIGTERM
ENTRYPOINT ["/usr/local/bin/fuelcast"]
CMD ["run"]

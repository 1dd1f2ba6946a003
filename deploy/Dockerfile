# From the repository's root: docker build -f deploy/Dockerfile -t zipwire:0.3.0 .

# This image has Rust and a C compiler, which is all that the build needs.
FROM rust:1.100-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
# The system roots, for a TLS broker leg with no `ca`.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/zipwire /usr/local/bin/
RUN install -d -o 65532 -g 65532 -m 700 /var/lib/zipwire
ENV STATE_DIRECTORY=/var/lib/zipwire
# A number, so that Kubernetes can tell that it isn't root.
USER 65532:65532
EXPOSE 7443 55003 55443 9553
ENTRYPOINT ["zipwire"]
CMD ["run", "-c", "/etc/zipwire/config.toml"]

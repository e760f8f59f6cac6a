# Envoy pods copy this binary out of the image and run it inside Envoy's, so it is linked statically,
# against musl, and needs nothing from either.
FROM docker.io/library/rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev ca-certificates
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package berth --bin berth

FROM scratch
COPY --from=build /src/target/release/berth /berth
# For the discovery of OpenID providers.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENTRYPOINT ["/berth"]

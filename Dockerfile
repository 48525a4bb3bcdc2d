# CI has no registry, so it names base images of its own, and builds without optimising.
ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM $RUST_IMAGE AS build
ARG PROFILE=release
WORKDIR /source
COPY . .
RUN cargo install --locked --profile "$PROFILE" --path . --root /out

FROM $BASE_IMAGE
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home benchwarden \
    && install -d -o benchwarden -g benchwarden -m 700 /data
COPY --from=build /out/bin/benchwarden /usr/local/bin/
USER benchwarden
ENV BENCHWARDEN_LISTEN=0.0.0.0:8080 BENCHWARDEN_DATA_DIR=/data
EXPOSE 8080
ENTRYPOINT ["benchwarden"]
CMD ["serve", "--no-runner"]

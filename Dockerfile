FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home benchwarden \
    && install -d -o benchwarden -g benchwarden -m 700 /data
COPY --from=build /source/target/release/benchwarden /usr/local/bin/
USER benchwarden
ENV BENCHWARDEN_LISTEN=0.0.0.0:8080 BENCHWARDEN_DATA_DIR=/data
EXPOSE 8080
ENTRYPOINT ["benchwarden"]
CMD ["serve", "--no-runner"]

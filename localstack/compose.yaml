# docker compose -f localstack/compose.yaml up --wait
name: s3store

services:
  localstack:
    image: localstack/localstack:4.14.0
    ports:
      - 127.0.0.1:${LOCALSTACK_PORT:-4566}:4566
    environment:
      SERVICES: s3
      DISABLE_EVENTS: "1"
      SKIP_SSL_CERT_DOWNLOAD: "1"
      DNS_ADDRESS: "0"
    volumes:
      - ./init.py:/etc/localstack/init/ready.d/init.py:ro
    healthcheck:
      test: curl -sf http://127.0.0.1:4566/_localstack/init/ready | grep -q SUCCESSFUL
      interval: 1s
      retries: 120

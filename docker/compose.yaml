# Cassandra and three nodes: docker compose -f docker/compose.yaml up --build
name: taskservice

services:
  cassandra:
    image: cassandra:5.0.9
    environment:
      MAX_HEAP_SIZE: 1G
      HEAP_NEWSIZE: 256M
    ports:
      - 127.0.0.1:9042:9042
    volumes:
      - cassandra:/var/lib/cassandra
    healthcheck:
      test: [CMD, cqlsh, -e, SELECT release_version FROM system.local]
      interval: 5s
      timeout: 10s
      retries: 60

  node:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      TASKSERVICE_URL: cassandra://cassandra:9042/tasks
    depends_on:
      cassandra:
        condition: service_healthy
    deploy:
      replicas: 3
    init: true
    restart: unless-stopped
    stop_grace_period: 60s

volumes:
  cassandra:

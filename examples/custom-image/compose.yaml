# Swaps the stack's workers for the image built here. Paths start at the repository's root.
services:
  worker:
    image: ${COMPOSE_PROJECT_NAME}-custom-worker
    pull_policy: build
    build:
      context: examples/custom-image
      dockerfile: Dockerfile
      args:
        JETJOBS_IMAGE: ${COMPOSE_PROJECT_NAME}-worker
    command: [jetjobs-worker, --config, /app/worker.toml]

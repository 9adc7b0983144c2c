# `docker compose up` builds and starts the whole pipeline; see docs/deployment.md.
name: jetjobs

include:
  - deploy/compose.yaml

# The stock worker in an image of your choice. It needs glibc 2.36 or later, so not Alpine.
ARG JETJOBS_IMAGE=jetjobs-worker
FROM ${JETJOBS_IMAGE} AS jetjobs

FROM python:3.11-slim-bookworm
COPY --from=jetjobs /usr/local/bin/jetjobs-worker /usr/bin/tini /usr/local/bin/
WORKDIR /app
# Your handlers' dependencies go here: RUN pip install --no-cache-dir ...
COPY --chmod=644 worker.toml count_words.py ./
USER 10001:10001
ENTRYPOINT ["tini", "--"]
CMD ["jetjobs-worker", "--config", "/app/worker.toml"]

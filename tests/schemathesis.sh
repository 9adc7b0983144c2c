#!/usr/bin/env bash
# Tests a scratch pipeline against its own OpenAPI document. Needs `schemathesis` on the PATH, and
# passes its arguments on to it. JETJOBS names a binary to use in place of building one.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ -z ${JETJOBS:-} ]]; then
    cargo build --quiet -p jetjobs-cli
    JETJOBS=${CARGO_TARGET_DIR:-target}/debug/jetjobs
fi

scratch=$(mktemp -d)
mkfifo "$scratch/ready"
# Generated requests ask for long waits and make up many queues.
JETJOBS_HTTP__MAX_WAIT=100ms JETJOBS_LIMITS__QUEUES=1000 JETJOBS_LOG__LEVEL=error \
    "$JETJOBS" dev --json --listen 127.0.0.1:0 --nats-port 0 --data "$scratch/data" >"$scratch/ready" &
pipeline=$!
trap 'kill "$pipeline" && wait "$pipeline"; rm -rf "$scratch"' EXIT
url=$(grep -m 1 -o 'http://127\.0\.0\.1:[0-9]*' "$scratch/ready")

# A schema cannot state rules such as "delay or run_at, not both", so a request that fits it may get a 400.
# The examples phase is left out: it has no way to write JSON Lines.
cd "$scratch"
schemathesis run "$url/openapi.json" --exclude-checks positive_data_acceptance \
    --phases coverage,fuzzing --max-examples 25 --seed 1 "$@"

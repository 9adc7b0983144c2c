#!/usr/bin/env bash
# Before a release: checks that the last commit can be installed and depended on, by git and as packaged crates.
#
# usage: tests/install.sh        (set CARGO_TARGET_DIR to keep what it compiles)
set -euo pipefail

checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
pipeline=
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$scratch/target}" CARGO_PROFILE_DEV_DEBUG=false

finish() {
  if [ -n "$pipeline" ]; then
    kill "$pipeline" && wait "$pipeline"
  fi
  rm -rf "$scratch"
}
trap finish EXIT

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Unpacks the published crates, and writes the configuration that stands in for the registry.
package() {
  local crate name unpublished=(--exclude=jetjobs-{examples,fuzz,test-nats,tests})
  (cd source && cargo package --workspace "${unpublished[@]}" --locked --no-verify --target-dir "$scratch/packaging")
  mkdir crates
  echo "[patch.crates-io]" >patch.toml
  for crate in packaging/package/*.crate; do
    name=$(basename "${crate%-[0-9]*}")
    mkdir "crates/$name"
    tar -xzmf "$crate" -C "crates/$name" --strip-components 1
    cmp source/LICENSE "crates/$name/LICENSE"
    cmp source/README.md "crates/$name/README.md"
    echo "$name = { path = '$scratch/crates/$name' }" >>patch.toml
  done
}

check_program() {
  "$1" --version
  "$1" demo
}

start_pipeline() {
  mkfifo addresses
  "$1" --json dev --listen 127.0.0.1:0 --nats-port 0 >addresses &
  pipeline=$!
  exec 3<addresses
  nats=$(grep -om1 'nats://[0-9.:]*' <&3) || fail "jetjobs dev did not start"
}

# usage: check_sdk FOLDER DEPENDENCY [OPTION OF CARGO]...
check_sdk() (
  local folder=$1 dependency=$2 crates said
  shift 2
  cargo new --vcs none "$folder"
  cd "$folder"
  cat >>Cargo.toml <<END
jetjobs = $dependency
serde = { version = "1", features = ["derive"] }
tokio = { version = "1", features = ["fs", "macros", "rt-multi-thread"] }
END
  awk '/^```/ { inside = /^```rust/; next } inside' ../source/docs/handlers.md |
    sed "s|nats://127.0.0.1:4222|$nats|" >src/main.rs
  grep -qF "$nats" src/main.rs || fail "the manual's Rust example names another broker"

  crates=$(cargo "$@" tree --edges normal --prefix none)
  if grep -E '^(axum|hyper|reqwest|sqlx|prometheus|opentelemetry[-_](otlp|prometheus|sdk))' <<<"$crates"; then
    fail "the SDK brings in a web server, a database or an exporter"
  fi
  cargo "$@" build
  said=$(timeout 120 "$CARGO_TARGET_DIR/debug/$folder")
  [ "$said" = "$(grep -c '' Cargo.toml) lines" ] || fail "the manual's Rust example said: $said"
)

cd "$scratch"
git clone --quiet "$checkout" source

echo "==> Packaging"
package

echo "==> The program, by git"
cargo install --debug --locked --git "file://$scratch/source" --root installed jetjobs-cli
check_program installed/bin/jetjobs

echo "==> The program, from the packaged crates"
cargo --config "$scratch/patch.toml" build --manifest-path crates/jetjobs-cli/Cargo.toml
check_program "$CARGO_TARGET_DIR/debug/jetjobs"

start_pipeline installed/bin/jetjobs
echo "==> The SDK, by git"
check_sdk by-git "{ git = 'file://$scratch/source' }"
echo "==> The SDK, from the packaged crates"
check_sdk by-crates "'*'" --config "$scratch/patch.toml"

echo "All four ways work."

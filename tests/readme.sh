#!/usr/bin/env bash
# Runs the commands in the README's `sh` blocks as a reader would, and then the examples.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/shell.sh

export CARGO_INSTALL_ROOT=$scratch PATH=$scratch/bin:$PATH
# shellcheck disable=SC2016 # The backticks are Markdown's.
mapfile -t commands < <(sed -n '/^```sh$/,/^```$/{/^```/d;s/ *#.*//;p}' README.md)
[[ ${commands[0]} == 'cargo run --release -- serve --demo' ]] || fail "the README starts with ${commands[0]}"

# The demo gets a free port, in case the README's is taken here.
start_server env HEAPLENS_LISTEN=127.0.0.1:0 bash -c "exec ${commands[0]}"
# Until the heap is well beyond what the demo's cache and pages hold.
heap() { curl -sSf "$url/metrics" | sed -n 's/^heaplens_allocated_bytes //p'; }
while bytes=$(heap) && ((bytes < 68 << 20)); do sleep 0.2; done
expect GET /flamegraph 200 'demo::checkout::leak_receipt'
for command in "${commands[@]:1}"; do
    command=${command//http:\/\/127.0.0.1:9334/$url}
    echo "\$ $command"
    case $command in
    'cargo test') echo "(.ci/run has run this)" ;;
    cargo*) bash -c "$command" ;;
    *) (cd "$scratch" && HEAPLENS_LISTEN=127.0.0.1:0 bash -c "$command") ;;
    esac
done

cargo build --quiet --examples
examples=${CARGO_TARGET_DIR:-target}/debug/examples
start_server "$examples/axum" 127.0.0.1:0
for _ in {1..20}; do curl -sSf -o /dev/null "${url%/debug/heap}/"; done
expect GET /flamegraph 200 open_session
start_server env HEAPLENS_LISTEN=127.0.0.1:0 _RJEM_MALLOC_CONF=lg_prof_sample:12 "$examples/plain"
expect GET /flamegraph 200 take_reading
echo "ok"

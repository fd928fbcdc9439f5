#!/usr/bin/env bash
# Times `leaks` and `top` for many test beds, of which the first two leak, and prints which are said to.
# Usage: benches/fleet.sh [REPLICAS [VISITS_A_SECOND [SECONDS_OF_HISTORY]]]
# HEAPLENS and TESTBED name programs that are already built.
set -euo pipefail
cd "$(dirname "$0")/.."
count=${1:-200} rate=${2:-1} seconds=${3:-90}

[[ -n ${HEAPLENS:-} ]] || cargo build --quiet --release --locked
[[ -n ${TESTBED:-} ]] || cargo build --quiet --release --locked --manifest-path tests/testbed/Cargo.toml --target-dir target
heaplens=${HEAPLENS:-target/release/heaplens} testbed=${TESTBED:-target/release/testbed}

scratch=$(mktemp -d)
pids=() urls=()
trap 'kill -KILL "${pids[@]}"; rm -rf "$scratch"' EXIT
for ((nth = 0; nth < count; nth++)); do
  load=(--rate "$rate")
  # With fewer visits, the leak would stay within sampling noise.
  ((nth >= 2)) || load=(--rate $((rate > 20 ? rate : 20)) --fault "cycle,sessions")
  "$testbed" --seconds $((seconds + 300)) "${load[@]}" >"$scratch/$nth" &
  pids+=($!)
  disown
done
sleep "$seconds"
for ((nth = 0; nth < count; nth++)); do urls+=("$(sed -n 's/^heaplens //p' "$scratch/$nth")"); done

# measure LABEL COMMAND
measure() {
  local TIMEFORMAT="$1: %R s, of which the command's own CPU time is %U + %S s"
  time "$heaplens" "$2" "${urls[@]}" --json >"$scratch/$2.json" 2>/dev/null
  jq -r '"  without an answer: \([.replicas[] | select(.error)] | length)"' "$scratch/$2.json"
}
measure "leaks, while each replica first reads its debug info" leaks
measure "leaks again" leaks
measure top top

echo "leaking: ${urls[*]:0:2}"
jq -r '.summary, "said to leak: \([.replicas[] | select(.verdict == "leak").url][:5] | join(" "))"' "$scratch/leaks.json"
jq -r '"far larger: \([.outliers[].replicas[].url] | unique[:5] | join(" "))"' "$scratch/top.json"

kill -STOP "${pids[-1]}"
measure "leaks, while the last replica hangs" leaks

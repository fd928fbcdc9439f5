#!/usr/bin/env bash
# What `heaplens run` costs redis-server, beside heaptrack.
#
#     benches/run-redis.sh [ROUNDS]
#
# All servers stay up, and each round gives them the same load in a shuffled order. A second plain server
# shows how much of a difference is noise. HEAPLENS names a binary to use in place of a release build.
set -euo pipefail
export LC_ALL=C

rounds=${1:-40}
if ! [[ $rounds =~ ^[0-9]+$ ]] || ((rounds < 2)); then
    echo "usage: $0 [ROUNDS, at least 2]" >&2
    exit 2
fi
for tool in redis-server redis-benchmark redis-cli heaptrack; do
    command -v $tool >/dev/null || { echo "$0 needs $tool" >&2; exit 1; }
done
if [[ -z ${HEAPLENS:-} ]]; then
    root=$(dirname "$0")/..
    cargo build --release --manifest-path "$root/Cargo.toml"
    HEAPLENS=${CARGO_TARGET_DIR:-$root/target}/release/heaplens
fi
HEAPLENS=$(realpath "$HEAPLENS")

servers=(plain plain-again heaplens heaptrack)
work=$(mktemp -d)
cd "$work"

stop_servers() {
    for server in "${servers[@]}"; do
        redis-cli -s "$server.sock" shutdown nosave &>/dev/null || true
    done
    wait
    rm -rf "$work"
}
trap stop_servers EXIT

# start NAME [WRAPPER...]
start() {
    local server=$1
    shift
    "$@" redis-server --port 0 --unixsocket "$server.sock" --pidfile "$server.pid" --save '' &>"$server.log" &
    for _ in {1..100}; do
        [[ -s $server.pid ]] && redis-cli -s "$server.sock" ping &>/dev/null && return
        sleep 0.1
    done
    cat "$server.log" >&2
    exit 1
}

cpu_nanoseconds() {
    awk '{ sum += $1 } END { printf "%.0f", sum }' /proc/"$(<"$1.pid")"/task/*/schedstat
}

# Prints requests a second, and the server's CPU microseconds a request.
measure() {
    local server=$1 pipeline=$2 requests=$3 before
    before=$(cpu_nanoseconds "$server")
    redis-benchmark -s "$server.sock" --csv -t set,get,lpush,lpop -r 100000 -d 256 -P "$pipeline" -n "$requests" >rates.csv
    awk -F'"' -v cpu=$(($(cpu_nanoseconds "$server") - before)) -v requests="$requests" '
        NR > 1 { tests++; seconds += 1 / $4 }
        END { print tests / seconds, cpu / 1000 / requests / tests }' rates.csv
}

# Each figure is a geometric mean over the rounds; a change is against `plain` in the same round.
summarize() {
    awk -v rounds="$rounds" -v names="${servers[*]}" '
        function change(values, server,    round, ratio, sum, squares, mean, margin) {
            for (round = 1; round <= rounds; round++) {
                ratio = values[server, round] - values["plain", round]
                sum += ratio
                squares += ratio * ratio
            }
            mean = sum / rounds
            margin = 2 * sqrt((squares - sum * mean + 1e-12) / (rounds - 1) / rounds)
            return server == "plain" ? "" : sprintf("%+.1f%% +-%.1f", 100 * (exp(mean) - 1), 100 * exp(mean) * margin)
        }
        { rate[$1, $2] = log($3); cpu[$1, $2] = log($4); rates[$1] += log($3); cpus[$1] += log($4) }
        END {
            printf "%-12s %11s %16s %14s %16s\n", "", "requests/s", "change", "CPU us/request", "change"
            count = split(names, order)
            for (at = 1; at <= count; at++) {
                name = order[at]
                printf "%-12s %11.0f %16s %14.3f %16s\n", name, exp(rates[name] / rounds), change(rate, name),
                    exp(cpus[name] / rounds), change(cpu, name)
            }
        }' "$1"
}

compare() {
    local pipeline=$1 requests=$2 figures
    for server in "${servers[@]}"; do measure "$server" 16 100000 >/dev/null; done
    for round in $(seq "$rounds"); do
        for server in $(shuf -e "${servers[@]}"); do
            figures=$(measure "$server" "$pipeline" "$requests")
            echo "$server $round $figures"
        done
    done >rounds.txt
    printf '\nSET, GET, LPUSH and LPOP, pipeline of %s, %s rounds, +- two standard errors\n' "$pipeline" "$rounds"
    summarize rounds.txt
}

start plain
start plain-again
start heaplens "$HEAPLENS" run --listen 127.0.0.1:0 --
start heaptrack heaptrack --output heaptrack-data
url=$(grep -o -m 1 'http://[^ ]*' heaplens.log)

compare 1 20000
compare 16 100000

# A profiler that saw nothing would cost nothing.
seen=$("$HEAPLENS" convert "$url" --to folded 2>/dev/null | awk '{ sum += $NF } END { printf "%.0f", sum }')
used=$(redis-cli -s heaplens.sock info memory | awk -F'[:\r]' '$1 == "used_memory" { print $2 }')
printf '\nheaplens sees %s MiB; redis counts %s MiB\n' $((seen >> 20)) $((used >> 20))
((seen > used / 2))

# shellcheck shell=bash
# What the shell tests share: a scratch directory, one server at a time, and assertions.

scratch=$(mktemp -d)
server_pid=
trap 'stop_server; rm -rf "$scratch"' EXIT

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

# Starts a command that prints its URL, and sets $url.
start_server() {
    stop_server
    : >"$scratch/url"
    "$@" >"$scratch/url" &
    server_pid=$!
    until url=$(grep -m1 -o 'http://[^ ]*' "$scratch/url"); do
        kill -0 "$server_pid" 2>/dev/null || fail "$* ended before it printed a URL"
        sleep 0.1
    done
}

stop_server() {
    if [[ -n $server_pid ]]; then
        kill "$server_pid" 2>/dev/null || true
        wait "$server_pid" || true
    fi
    server_pid=
}

# expect METHOD PATH STATUS PATTERN: the answer has that status, and matches.
expect() {
    local status
    status=$(curl -sS -X "$1" -o "$scratch/answer" -w '%{http_code}' "$url$2")
    if [[ $status != "$3" ]] || ! grep -Eq -- "$4" "$scratch/answer"; then
        fail "$1 $2 gave $status, not $3 with /$4/: $(head -c 2000 "$scratch/answer")"
    fi
}

# Runs the test_* functions of a suite, and removes the containers they start. Sourced.
# shellcheck shell=bash

scratch=$(mktemp -d)
chmod 755 "$scratch"
run_id=heaplens-test-$$
passed=0 failed=0

fail() {
  printf '%s\n' "$*" >&2
  exit 1
}
assert_equal() { [[ $1 == "$2" ]] || fail "expected '$2', got '$1'"; }
assert_matches() { grep -qE -- "$2" "$1" || fail "nothing matches '$2' in $1: $(head -c 1500 "$1")"; }

require() {
  local program
  for program; do command -v "$program" >/dev/null || fail "$program is not on PATH; .ci/deploy installs it"; done
}

# wait_until SECONDS COMMAND...
wait_until() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >"$scratch/last-attempt" 2>&1; do
    ((SECONDS < deadline)) || fail "timed out waiting for: $* ($(tail -c 1000 "$scratch/last-attempt"))"
    sleep 0.3
  done
}

# start DOCKER_RUN_ARGUMENTS...: prints the ID of a new container, which ends with the test.
start() { docker run --detach --label "$run_id=$test_name" "$@"; }

remove_labelled() {
  docker ps --all --quiet --filter "label=$1" | xargs -r docker rm --force --volumes >/dev/null
  docker volume ls --quiet --filter "label=$1" | xargs -r docker volume rm >/dev/null
  docker network ls --quiet --filter "label=$1" | xargs -r docker network rm >/dev/null
}

clean_up() {
  remove_labelled "$run_id"
  docker images --format '{{.Repository}}:{{.Tag}}' "$run_id" | xargs -r docker rmi >/dev/null
  rm -rf "$scratch"
}
trap clean_up EXIT

# Each test runs in a subshell and a directory of its own. Its output is shown if it fails,
# and what it writes to descriptor 3 always.
run_suite() {
  local test_name status started tests
  tests=$(sed -n 's/^\(test_[a-z0-9_]*\)() {$/\1/p' "$1")
  [[ -n $tests ]] || fail "$1 has no tests"
  for test_name in $tests; do
    mkdir "$scratch/$test_name"
    started=$SECONDS
    set +e
    (
      set -eE
      shopt -s inherit_errexit
      trap 'echo "failed at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
      # shellcheck source=/dev/null
      source "$1"
      cd "$scratch/$test_name"
      "$test_name"
    ) 3>&1 >"$scratch/$test_name.log" 2>&1 </dev/null
    status=$?
    set -e
    if ((status == 0)); then
      passed=$((passed + 1))
      echo "ok     ${test_name#test_} ($((SECONDS - started)) s)"
    else
      failed=$((failed + 1))
      echo "FAILED ${test_name#test_}"
      {
        tail -n 40 "$scratch/$test_name.log"
        docker ps --all --quiet --filter "label=$run_id=$test_name" | xargs -rn1 docker logs --tail 10 2>&1
      } | sed 's/^/       /'
    fi
    remove_labelled "$run_id=$test_name"
  done
}

report() {
  echo "$passed passed, $failed failed"
  ((failed == 0))
}

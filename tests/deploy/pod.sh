# Runs a pod of workloads.yaml under Docker, as a kubelet would arrange it. Sourced.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and harness.sh.

# Tags $run_id:debian, which has this host's own shell, perl and redis, and nothing from Nix.
make_debian_image() {
  [[ -z $(docker images --quiet "$run_id:debian") ]] || return 0
  require perl redis-check-rdb redis-cli
  local programs=(/bin/sh /usr/bin/{perl,redis-check-rdb,redis-cli})
  # redis-server is a link to that program, and installing its package would start a server.
  # shellcheck disable=SC2046 # One word for each library.
  tar -chP --transform s/redis-check-rdb/redis-server/ "${programs[@]}" $(ldd "${programs[@]}" | grep -oP '\s\K/\S+' | sort -u) |
    docker import - "$run_id:debian"
}

# read_container JQ_PATH: sets $words to the `docker run` arguments for that container of ./pod.json.
# Each emptyDir is a directory in ./volumes.
read_container() {
  jq -j --arg volumes "$PWD/volumes" --arg debian "$run_id:debian" --arg inject "$(image_of inject)" \
    '[.volumes[] | select(.emptyDir).name] as $empty | .securityContext as $pod | '"$1"' |
    ($pod + .securityContext) as $security |
    ($security.runAsUser // empty | "--user=\(.)"),
    "--read-only=\($security.readOnlyRootFilesystem == true)",
    "--security-opt=no-new-privileges=\($security.allowPrivilegeEscalation == false)",
    "--cap-drop=\($security.capabilities.drop[])",
    (.resources.limits.memory // empty | sub("Mi$"; "m") | "--memory=\(.)", "--memory-swap=\(.)"),
    (.resources.limits.cpu // empty | "--cpus=\(sub("m$"; "e-3") | tonumber)"),
    (.env[]? | "--env=\(.name)=\(.value)"),
    (.volumeMounts[]? | select(.name | IN($empty[])) | "--volume=\($volumes)/\(.name):\(.mountPath):\(if .readOnly then "ro" else "rw" end)"),
    (.command[0] // empty | "--entrypoint=\(.)"),
    {"debian:12": $debian, "heaplens-inject:latest": $inject}[.image], .command[1:][]?, .args[]? | . + "\u0000"' pod.json >words
  mapfile -d '' words <words
}

# start_pod NETWORK: runs the init containers of ./pod.json, then its first container as $container.
start_pod() {
  local name index
  make_debian_image
  for name in $(jq -r '.volumes[] | select(.emptyDir).name' pod.json); do install -d -m 777 "volumes/$name"; done
  for index in $(jq '.initContainers | keys[]' pod.json); do
    read_container ".initContainers[$index]"
    docker run --rm --network none "${words[@]}"
  done
  read_container '.containers[0]'
  container=$(start --network "$1" "${words[@]}")
}

# Has the redis in $container allocate 30 MB, under its function debugCommand.
fill_redis() {
  wait_until 60 docker exec "$container" redis-cli ping
  assert_equal "$(docker exec "$container" redis-cli debug populate 3000 key 10000)" OK
}

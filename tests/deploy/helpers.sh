# What the suites share: starting services, running doflame.sh, and reading what it leaves. Sourced.
# shellcheck shell=bash disable=SC2034,SC2154 # Variables are shared with run.sh, harness.sh and the suites.

demo_leak='demo::[^;]*leak'
mebibyte=$((1024 * 1024))

# The rendered objects of a kustomization, as a stream of JSON.
render() { kubectl kustomize "$1" | kubectl patch --local --filename - --type merge --patch '{}' --output json; }

# overlay DIRECTORY RESOURCE COMPONENT...: a kustomization. RESOURCE is `k8s`, or a file beside this one.
overlay() {
  mkdir -p "$1"
  cp -r "$repository/k8s" "$here"/*.yaml "$1"
  jq -n --arg resource "$2" '{namespace: "heaplens", resources: [$resource],
    components: ["k8s/components/" + $ARGS.positional[]]}' --args "${@:3}" >"$1/kustomization.yaml"
}

# Sets $pod_options to `docker run` options with the Deployment's user, limits, variables, volumes and
# security settings, and $pod_args to its arguments. Docker's default seccomp profile is RuntimeDefault.
read_deployment() {
  render "$repository/k8s" | jq 'select(.kind == "Deployment").spec.template.spec' >pod.json
  jq -r '.securityContext as $pod | .containers[0] |
    (.resources.limits.memory | sub("Mi$"; "m")) as $memory |
    "--user=\($pod.runAsUser):\($pod.runAsGroup)",
    "--memory=\($memory)", "--memory-swap=\($memory)", "--cpus=\(.resources.limits.cpu)",
    "--read-only=\(.securityContext.readOnlyRootFilesystem)",
    "--security-opt=no-new-privileges=\(.securityContext.allowPrivilegeEscalation == false)",
    "--cap-drop=\(.securityContext.capabilities.drop[])",
    (.env[] | "--env=\(.name)=\(.value)"),
    "--volume=\(.volumeMounts[].mountPath)"' pod.json >pod-options
  mapfile -t pod_options <pod-options
  mapfile -t pod_args < <(jq -r '.containers[0].args[]' pod.json)
}

# image_of template|wrapped|small|inject: prints the image's tag, having built and loaded it on the first call.
image_of() {
  local tag=$run_id:$1 built
  if [[ -z $(docker images --quiet "$tag") ]]; then
    built=$("build_$1_image")
    load_image "$built" "$tag"
  fi
  echo "$tag"
}

# Runs the image's own health check.
is_healthy() {
  local check
  mapfile -t check < <(docker inspect --format '{{json .Config.Healthcheck.Test}}' "$1" | jq -r '.[1:][]')
  docker exec "$1" "${check[@]}"
}

address_of() { docker inspect --format '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' "$1"; }

# link_programs DIRECTORY PROGRAM...
link_programs() {
  local program
  require "${@:2}"
  mkdir -p "$1"
  for program in "${@:2}"; do ln -sf "$(command -v "$program")" "$1/"; done
}

# Makes ./bin, the whole PATH of doflame.sh: no perl and no heaplens unless a test adds them.
# Its `docker` lists this test's containers and this run's images only, whatever else the engine has.
# Its `head` takes `-` for the name of a file, as BSD's does.
make_bare_host() {
  link_programs bin bash cat cp curl date mkdir mktemp mv od rm sed sleep tail tr uniq wc
  cat >bin/docker <<END
#!/bin/sh
[ "\$1" = ps ] && set -- "\$@" --filter label=$run_id=$test_name
[ "\$1" = images ] && set -- "\$@" --filter reference=$run_id
exec $(command -v docker) "\$@"
END
  cat >bin/head <<END
#!/bin/sh
case " \$* " in *' - '*) echo 'head: -: No such file or directory' >&2 && exit 1 ;; esac
exec $(command -v head) "\$@"
END
  chmod +x bin/docker bin/head
}

link_hosts_jeprof() { link_programs bin perl jeprof addr2line c++filt nm objdump /usr/share/perl5/Devel/NYTProf/flamegraph.pl; }

# Leaves the bare host with a `podman` and no `docker`. Its `cp` always follows links, and has no -L.
replace_docker_by_podman() {
  mv bin/docker engine
  cat >bin/podman <<END
#!/bin/sh
[ "\$1 \$2" = 'cp -L' ] && echo "Error: unknown shorthand flag: 'L' in -L" >&2 && exit 125
[ "\$1" = cp ] && shift && set -- cp -L "\$@"
exec $PWD/engine "\$@"
END
  chmod +x bin/podman
}

# doflame ARGUMENTS...: sets $svg, $perf and $hprof. What it said is in ./stderr.
doflame() {
  svg=$(PATH=$PWD/bin "$repository/scripts/doflame.sh" "$@" 2>stderr) || fail "doflame.sh $* failed: $(cat stderr)"
  perf=${svg%.svg}.perf hprof=${svg%.svg}.hprof
  xmllint --noout --nonet --huge "$svg" || fail "$svg is not well-formed"
  assert_matches "$hprof" '^heap_v2/'
}

# doflame_refuses STATUS MESSAGE ARGUMENTS...: it explains itself and writes nothing.
doflame_refuses() {
  local status=0
  PATH=$PWD/bin "$repository/scripts/doflame.sh" -o refused "${@:3}" >stdout 2>stderr || status=$?
  assert_matches stderr "$2"
  assert_equal "$status" "$1"
  [[ ! -s stdout && ! -e refused ]] || fail "left something behind: $(cat stdout; ls -A refused)"
}

# bytes_in FOLDED_FILE PATTERN: the total of the stacks that match.
bytes_in() { awk -v pattern="$2" '$0 ~ pattern { sum += $NF } END { printf "%.0f\n", sum }' "$1"; }

# assert_leak_drawn PATTERN: in the files of the last doflame.
assert_leak_drawn() {
  (($(bytes_in "$perf" "$1") >= mebibyte)) || fail "under 1 MiB in $1: $(head -c 1500 "$perf")"
  assert_matches "$svg" "<title>[^<]*$1"
}

# assert_growth_drawn PATTERN: in the differential graph of the last doflame.
assert_growth_drawn() { assert_matches "$svg" "<title>[^<]*$1[^<]*\+[0-9.]+ [KM]iB"; }

get() { curl --fail --silent --show-error --noproxy '*' "$@"; }

# heap_in METRICS_COMMAND...: the bytes that the service has allocated.
heap_in() { "$@" | sed -n 's/^heaplens_allocated_bytes //p'; }

# heap_reaches BYTES METRICS_COMMAND...
heap_reaches() { (($(heap_in "${@:2}") + 0 >= $1)); }

# has_leaked URL PATTERN [CURL_OPTION...]: enough for sampling to be sure to see it.
has_leaked() {
  get "${@:3}" "$1/flamegraph?format=folded" >leaked.perf && (($(bytes_in leaked.perf "$2") >= 3 * mebibyte))
}

# start_demo DOCKER_RUN_ARGUMENTS... IMAGE: sets $container, once there is a leak to see at port 9334.
# The leak stops at 256 MiB, so a faster one could end before a slow machine gets to a diff.
start_demo() {
  container=$(start "$@" serve --demo --leak-rate 3MiB)
  wait_until 60 has_leaked "http://$(address_of "$container"):9334" "$demo_leak" "${curl_options[@]}"
}
curl_options=()

# start_plain_leak DOCKER_RUN_ARGUMENTS...: sets $container to a locked-down one, with a C program that leaks and no tools.
start_plain_leak() {
  gcc -g -DTOUCH -o leak "$repository/tests/run/programs/leak.c"
  # shellcheck disable=SC2046 # One word for each library.
  tar -chP leak $(ldd leak | grep -o '/[^ ]*') | docker import - "$run_id:leak"
  container=$(start "$@" --user 65534 --read-only --cap-drop ALL "$run_id:leak" /leak)
}

# doflame_attached ARGUMENTS...: to that container's process.
doflame_attached() {
  svg=$(PATH=$PWD/bin "$repository/scripts/doflame.sh" --attach 4s "$@" 2>stderr) || fail "doflame.sh $* failed: $(cat stderr)"
  perf=${svg%.svg}.perf
  xmllint --noout --nonet --huge "$svg" || fail "$svg is not well-formed"
  assert_leak_drawn remember_request
  assert_matches "${svg%.svg}.txt" '^remember_request is leaking .* at leak.c:14'
}

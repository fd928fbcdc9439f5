# The component `inject` and its image, on programs of another distribution.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.
# shellcheck source=tests/deploy/pod.sh
source "$here/pod.sh"

# read_injected NAME: writes that workload's pod to ./pod.json.
read_injected() {
  overlay injected workloads.yaml inject
  render injected | jq --arg name "$1" 'select(.metadata.name == $name).spec.template.spec' >pod.json
}

test_the_injected_image_has_one_program_and_the_name_that_the_component_asks_for() {
  read_injected cache
  assert_equal "$(tar -xzOf "$(build_inject_image)" manifest.json | jq -r '.[0].RepoTags[0]')" "$(jq -r '.initContainers[0].image' pod.json)"
  container=$(docker create --label "$run_id=$test_name" "$(image_of inject)")
  docker export "$container" | tar -tv nix | grep '^-' >files
  assert_equal "$(sed 's|.*/||' files)" heaplens
  echo "       heaplens-inject: $(docker inspect --format '{{.Size}}' "$(image_of inject)") bytes" >&3

  if docker run --rm --network none "$(image_of inject)" 2>refusal; then fail "it succeeded without a volume"; fi
  assert_matches refusal 'cannot copy heaplens into /heaplens.*mount a writable volume'
}

test_an_injected_redis_is_profiled_as_it_is() {
  read_injected cache
  start_pod bridge
  fill_redis
  assert_equal "$(docker exec "$container" /bin/sh -c 'read -r name </proc/1/comm && echo "$name $(echo /n*)"')" 'redis-server /n*'
  get "http://$(address_of "$container"):9334/metrics" >metrics
  assert_matches metrics '^heaplens_profiling_ok 1$'
  make_bare_host
  doflame
  assert_leak_drawn debugCommand

  echo "the init container may run again, while its earlier copy is in use"
  read_container '.initContainers[0]'
  docker run --rm --network none "${words[@]}"
  assert_equal "$(ls -A volumes/heaplens-program)" heaplens
}

test_an_injected_shell_command_keeps_its_arguments_signals_and_exit_code() {
  read_injected worker
  start_pod bridge
  wait_until 60 has_leaked "http://$(address_of "$container"):9334" Perl_
  docker kill --signal TERM "$container"
  assert_equal "$(docker wait "$container")" 7
}

test_injection_adds_what_profiling_does_and_changes_only_the_first_container() {
  local setup='select(.kind == "Deployment").spec.template |
    [.metadata, (.spec | .volumes[], (.containers[0] | .ports, .env, .volumeMounts[]))] | map(select([.name?] != ["heaplens-program"]))'
  overlay profiled workloads.yaml profiling
  overlay injected workloads.yaml inject alerts
  diff <(render profiled | jq "$setup") <(render injected | jq "$setup")
  render injected | jq -c '.spec.template.spec // empty |
    [[.initContainers[].name], (.containers[] | [.name, .ports[]?.name, .command[]?] | join(" "))]' >workloads
  diff workloads - <<'END'
[["heaplens-inject","prepare"],"worker heaplens /heaplens/heaplens run -- sh -c","proxy"]
[["heaplens-inject"],"redis heaplens /heaplens/heaplens run -- redis-server"]
[["heaplens-inject"],"collector heaplens /heaplens/heaplens run -- collect --all"]
END
}

test_injection_refuses_a_container_without_a_command_unless_it_is_left_out() {
  overlay shop shop.yaml inject
  if kubectl kustomize shop 2>refusal; then fail "its entry point was replaced"; fi
  assert_matches refusal "needs .command. .* Copy the image's ENTRYPOINT there"

  sed -i 's/^ *image: shop:1$/&\n          command: []/' shop/shop.yaml
  if kubectl kustomize shop; then fail "an empty command was taken for one"; fi

  sed -i 's/^  name: shop$/&\n  labels: {heaplens: skip}/' shop/shop.yaml
  assert_equal "$(render shop | jq -c '.spec.template.spec | [.initContainers, .containers[0].command]')" '[null,[]]'
}

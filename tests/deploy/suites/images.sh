# Images made by lib.mkProfiledImage, run as the Deployment would run them.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.

is_reported_healthy() { [[ $(docker inspect --format '{{.State.Health.Status}}' "$container") == healthy ]]; }

# assert_profiled PATTERN PORT: with no arguments, doflame.sh finds the one container and draws its leak
# with both engines, which agree on one dump, and as a diff.
assert_profiled() {
  local leak=$1 ours theirs pattern earlier
  make_bare_host
  wait_until 60 is_healthy "$container"
  wait_until 60 has_leaked "http://$(address_of "$container"):$2" "$leak"

  doflame
  assert_leak_drawn "$leak"
  earlier=$hprof

  doflame --engine jeprof
  assert_leak_drawn "$leak"
  assert_matches "$svg" 'Live heap of'
  assert_equal "$(cat stderr)" ''
  docker run --rm -i --network none --entrypoint heaplens "$image_under_test" convert - --to folded <"$hprof" >heaplens.perf
  for pattern in . "$leak"; do
    ours=$(bytes_in heaplens.perf "$pattern") theirs=$(bytes_in "$perf" "$pattern")
    echo "       bytes in '$pattern': heaplens $ours, jeprof $theirs" >&3
    (((ours > theirs ? ours - theirs : theirs - ours) * 10000 <= ours)) || fail "the engines differ by over 0.01%"
  done

  doflame --diff 6s
  assert_matches "${hprof%.hprof}.before.hprof" '^heap_v2/'
  assert_growth_drawn "$leak"
  doflame --diff "$earlier"
  assert_growth_drawn "$leak"

  # flamegraph.pl marks growth on the frames at the top of a stack only.
  doflame --diff "$earlier" --engine jeprof
  assert_leak_drawn "$leak"
  assert_matches "$svg" '; \+[0-9.]*[1-9][0-9.]*%\)</title>'
}

test_the_demo_image_as_deployed() {
  read_deployment
  image_under_test=$image
  container=$(start "${pod_options[@]}" "$image" "${pod_args[@]}")
  assert_profiled "$demo_leak" 9334

  echo "jeprof's diff marks the leak itself, and jeprof reads the line tables"
  assert_matches "$svg" "<title>[^<]*${demo_leak}[^<]*; \+[0-9.]*[1-9]"
  docker run --rm -i --network none --entrypoint sh "$image" \
    -c 'cat >/tmp/dump && jeprof --text --lines /bin/heaplens /tmp/dump' <"$hprof" >lines
  assert_matches lines 'leak.* \S+/demo/\w+\.rs:[0-9]+'

  docker exec "$container" cat /proc/1/status >status
  assert_matches status '^Uid:\s+65534\s'
  assert_matches status '^CapBnd:\s+0+$'
  assert_matches status '^NoNewPrivs:\s+1$'
  docker exec "$container" cat /proc/1/mounts >mounts
  assert_matches mounts '^\S+ / \S+ ro,'
}

test_the_demo_image_by_itself_is_unprivileged_and_turns_healthy() {
  container=$(start --read-only --cap-drop ALL --health-interval 1s "$image")
  wait_until 60 is_reported_healthy
  wait_until 60 has_leaked "http://$(address_of "$container"):9334" "$demo_leak"
  docker exec "$container" cat /proc/1/status >status
  assert_matches status '^Uid:\s+65534\s'
  assert_equal "heaplens $(docker inspect --format '{{index .Config.Labels "org.opencontainers.image.version"}}' "$image")" "$("$heaplens" --version)"
}

test_top_and_leaks_in_the_image_name_the_demos_leak() {
  local url=http://127.0.0.1:9334
  # names_the_leak JSON_PATH ARGUMENTS...
  names_the_leak() {
    docker run --rm -i --network "container:$container" "$image" "${@:2}" --json >answer.json &&
      jq -c "$1 | {function, location}" answer.json >site.json && cat site.json &&
      grep -Eq '::leak_receipt","location":"[^"]*checkout\.rs:[0-9]+"' site.json
  }
  read_deployment
  start_demo "${pod_options[@]}" --env HEAPLENS_SNAPSHOT_INTERVAL=1s --env _RJEM_MALLOC_CONF=lg_prof_sample:16 "$image"
  # By then the leak has outgrown the demo's cache, and the history is long enough.
  wait_until 90 heap_reaches $((140 * mebibyte)) get "http://$(address_of "$container"):9334/metrics"
  names_the_leak 'select(.verdict == "leak").suspects[0]' leaks $url
  names_the_leak '.sites[0]' top $url

  make_bare_host
  doflame
  assert_leak_drawn leak_receipt
  names_the_leak '.sites[0]' top - <"$hprof"
}

test_the_demo_image_serves_where_there_is_no_ipv6() {
  # As on a kernel started with ipv6.disable=1: AF_INET6 (10) gives EAFNOSUPPORT (97).
  jq -n '{defaultAction: "SCMP_ACT_ALLOW", syscalls: [{names: ["socket"], action: "SCMP_ACT_ERRNO", errnoRet: 97,
    args: [{index: 0, value: 10, op: "SCMP_CMP_EQ"}]}]}' >no-ipv6.json
  container=$(start --security-opt seccomp=no-ipv6.json "$image")
  wait_until 60 is_healthy "$container"
  get "http://$(address_of "$container"):9334/healthz"
  docker logs "$container" >log 2>&1
  assert_matches log 'listening on 0\.0\.0\.0:9334'
}

test_the_health_check_fails_when_nothing_serves() {
  container=$(start --entrypoint sleep "$image" 600)
  local status=0
  is_healthy "$container" || status=$?
  assert_equal "$status" 1
}

test_the_template_image_as_deployed() {
  image_under_test=$(image_of template)
  read_deployment
  container=$(start "${pod_options[@]}" "$image_under_test")
  assert_profiled 'my_service::leak_session' 9334
}

test_a_wrapped_c_program_as_deployed() {
  image_under_test=$(image_of wrapped)
  assert_equal "$(docker inspect "$image_under_test" | jq -c '[.[0].Config.Env[] | select(test("^HEAPLENS"))]')" '["HEAPLENS_LISTEN=0.0.0.0:9444"]'

  read_deployment
  container=$(start "${pod_options[@]}" --env HEAPLENS_LISTEN=0.0.0.0:9444 "$image_under_test")
  assert_profiled leak_block 9444
  assert_equal "$(docker exec "$container" cat /proc/1/comm)" leaky
}

test_an_image_without_jeprof_has_no_perl_and_is_still_drawn() {
  local small
  small=$(image_of small)
  docker run --rm --network none --entrypoint ls "$small" /nix/store /bin >listing
  assert_matches listing '-heaplens-[0-9]'
  if grep -E 'perl|binutils|jeprof|flamegraph' listing; then fail "they are still in the image"; fi

  container=$(start "$small")
  wait_until 60 has_leaked "http://$(address_of "$container"):9444" leak_block
  make_bare_host
  doflame
  assert_leak_drawn leak_block
  assert_equal "$(cat stderr)" ''
  doflame_refuses 1 "made with 'jeprof = false'. Leave out --engine" --engine jeprof
  link_hosts_jeprof
  doflame --engine jeprof
  assert_leak_drawn leak_block
}

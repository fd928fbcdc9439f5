# doflame.sh on awkward hosts, networks and images. suites/images.sh has the plain case.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.

# Sets $plain to the same binary in an image with no tools, shell, labels or variables.
make_plain_image() {
  plain=$run_id:plain
  [[ -z $(docker images --quiet "$plain") ]] || return 0
  local source
  source=$(docker create --label "$run_id=$test_name" "$image")
  docker export "$source" | tar --delete bin |
    docker import --change "ENTRYPOINT $(docker inspect --format '{{json .Config.Entrypoint}}' "$image")" - "$plain"
}

start_plain_demo() {
  make_plain_image
  start_demo --env HEAPLENS_LISTEN=0.0.0.0:9334 "$@" "$plain"
}

draws_the_leak() { (doflame "$container" && assert_leak_drawn "$demo_leak"); }
is_ready() { [[ $(docker logs "$1") == ready ]]; }

test_wrong_calls() {
  make_bare_host
  doflame_refuses 2 'unknown option --flame' --flame
  doflame_refuses 2 '--diff needs a value' --diff
  doflame_refuses 2 'heaplens or jeprof, not perf' --engine=perf
  doflame_refuses 2 'NAMESPACE/NAME' --pod only-a-name
  doflame_refuses 2 'not both' --pod a/b container
  doflame_refuses 2 'soon is neither' --diff soon
  echo 'main;work 10' >folded.perf
  doflame_refuses 2 'not a heap dump' --diff folded.perf
  HEAPLENS_TOKEN_FILE=missing doflame_refuses 1 'cannot read HEAPLENS_TOKEN_FILE'
  doflame_refuses 1 'needs kubectl' --pod a/b
  rm bin/docker
  doflame_refuses 1 'docker is not installed'
}

test_no_container_or_several() {
  make_bare_host
  doflame_refuses 1 'no running container.*name it'
  doflame_refuses 1 'cannot inspect container' "$run_id-absent"

  start --name "$run_id-off" --env HEAPLENS_LISTEN=off --entrypoint sleep "$image" 600
  doflame_refuses 1 'no running container'
  doflame_refuses 1 'HEAPLENS_LISTEN=off' "$run_id-off"

  start --name "$run_id-a" --entrypoint sleep "$image" 600
  doflame_refuses 1 'cannot get /hprof.*curl: .*Check that it is up'
  start --name "$run_id-b" --entrypoint sleep "$image" 600
  doflame_refuses 1 "several containers run heaplens: $run_id-b $run_id-a. Name one"
  docker kill "$run_id-a"
  doflame_refuses 1 'is exited, not running' "$run_id-a"
}

test_another_server_on_the_port() {
  make_bare_host
  # Gives the answer in $ARGV[0] to every request.
  # shellcheck disable=SC2016 # Perl's variables.
  local server='$listener = IO::Socket::INET->new(LocalPort => 9334, Listen => 5); print "ready\n"; close STDOUT;
    while ($client = $listener->accept) { 1 while <$client> =~ /\S/; print $client $ARGV[0]; close $client }'
  refuses_answer() {
    container=$(start --entrypoint perl "$image" -MIO::Socket::INET -e "$server" "$(printf '%b' "HTTP/1.1 $1")")
    wait_until 20 is_ready "$container"
    doflame_refuses 1 "$2" "$container"
  }
  refuses_answer '503 Busy\r\n\r\nsampling\033[2J is off' 'HTTP 503: sampling \[2J is off'
  refuses_answer '200 OK\r\n\r\n<html>' 'something other than a heap dump'
  refuses_answer '200 OK\r\nContent-Length: 9000\r\n\r\nheap_v2/524288' 'cannot get /hprof.*bytes'
}

test_a_container_without_network_on_a_port_from_its_flag() {
  make_bare_host
  rm bin/curl
  container=$(start --network none "$image" serve --demo --leak-rate 8MiB --listen 127.0.0.1:7001)
  wait_until 60 heap_reaches $((80 * mebibyte)) docker exec "$container" curl --silent 127.0.0.1:7001/metrics
  draws_the_leak
}

test_a_service_on_every_ipv6_address_in_a_container_without_ipv6() {
  make_bare_host
  start_demo --env 'HEAPLENS_LISTEN=[::]:9334' "$image"
  is_healthy "$container"
  draws_the_leak
}

test_the_image_that_runs_is_used_after_its_tag_has_moved() {
  make_bare_host
  make_plain_image
  docker tag "$image" "$run_id:moving"
  start_demo "$run_id:moving"
  docker tag "$plain" "$run_id:moving"
  doflame --engine jeprof
  assert_leak_drawn "$demo_leak"
}

test_spaces_sudo_and_runs_in_the_same_second() {
  make_bare_host
  link_programs bin sudo
  start_demo "$image"
  mkdir 'temporary files'
  rm bin/date
  printf '#!/bin/sh\necho 20300101T000000Z\n' >bin/date
  chmod +x bin/date
  export DOCKER='sudo docker' TMPDIR="$PWD/temporary files"

  doflame -o 'my graphs/of today' "$container"
  local first=$hprof checksum
  checksum=$(sha256sum "$first")
  doflame -o 'my graphs/of today' --diff "$first" "$container"
  assert_equal "$(sha256sum "$first")" "$checksum"
  assert_equal "$(find 'my graphs/of today' -mindepth 1 | wc -l)" 6
}

test_the_files_belong_to_the_caller() {
  make_bare_host
  start_demo "$image"
  cp "$repository/scripts/doflame.sh" .
  chmod 777 .
  sudo setpriv --reuid 4242 --regid 4242 --groups "$(stat -Lc %g /var/run/docker.sock)" \
    env -i PATH="$PWD/bin" ./doflame.sh
  assert_equal "$(stat -c %u heaplens-out heaplens-out/* | xargs)" '4242 4242 4242 4242'
  sudo rm -r heaplens-out
}

test_a_token() {
  make_bare_host
  # shellcheck disable=SC2016 # It has to stay text.
  local secret='s3cret$(id)"\x'
  echo "$secret" >token
  echo wrong >wrong-token
  chmod 644 token
  # shellcheck disable=SC2034 # Read by start_demo.
  curl_options=(--header "Authorization: Bearer $secret")
  start_demo --volume "$PWD/token:/run/token:ro" --env HEAPLENS_TOKEN_FILE=/run/token "$image"

  doflame
  assert_leak_drawn "$demo_leak"
  HEAPLENS_TOKEN_FILE=token doflame
  HEAPLENS_TOKEN_FILE=wrong-token doflame_refuses 1 'HTTP 401.*Set HEAPLENS_TOKEN_FILE'
}

test_a_dump_of_another_build_or_process() {
  make_bare_host
  start_demo "$image"
  doflame
  local first=$hprof status=0
  sed -E 's/^(# build-id \S+) \S+/\1 0123456789/' "$first" >rebuilt.hprof
  PATH=$PWD/bin "$repository/scripts/doflame.sh" -o rebuilt --engine jeprof --diff rebuilt.hprof 2>stderr || status=$?
  assert_equal "$status" 1
  assert_matches stderr 'another program or build'
  assert_equal "$(find rebuilt -mindepth 1 ! -name '*.hprof')" ''

  docker restart --time 0 "$container"
  wait_until 60 has_leaked "http://$(address_of "$container"):9334" "$demo_leak"
  doflame --diff "$first"
  assert_matches stderr 'two runs of the service'
}

test_the_first_dump_of_a_diff_is_kept_when_the_service_dies() {
  make_bare_host
  start_demo "$image"
  PATH=$PWD/bin "$repository/scripts/doflame.sh" --diff 4s 2>stderr &
  local script=$! status=0
  wait_until 30 grep -q waiting stderr
  docker kill "$container"
  wait "$script" || status=$?
  assert_equal "$status" 1
  assert_matches heaplens-out/*.before.hprof '^MAPPED_LIBRARIES:'
  assert_equal "$(find heaplens-out -mindepth 1 | wc -l)" 1
}

test_a_plain_image_with_the_hosts_tools_and_a_remapped_port() {
  make_bare_host
  link_programs bin "$heaplens"
  start_plain_demo --publish 127.0.0.1::9334
  doflame
  assert_leak_drawn "$demo_leak"
  if grep 'the service draws' stderr; then fail "the host's heaplens was not used"; fi

  link_hosts_jeprof
  doflame --engine jeprof
  assert_leak_drawn "$demo_leak"
}

test_podman_copies_a_linked_token_and_the_binaries() {
  make_bare_host
  link_programs bin "$heaplens"
  # As a mounted Secret has it.
  mkdir -p secret/..data
  echo s3cret >secret/..data/token
  ln -s ..data/token secret/token
  chmod -R a+rX secret
  # shellcheck disable=SC2034 # Read by start_demo.
  curl_options=(--header 'Authorization: Bearer s3cret')
  start_plain_demo --volume "$PWD/secret:/run/secret:ro" --env HEAPLENS_TOKEN_FILE=/run/secret/token
  replace_docker_by_podman
  doflame
  assert_leak_drawn "$demo_leak"
  if grep -E 'cannot copy|the service draws' stderr; then fail "the binaries were not copied"; fi
}

test_a_plain_image_with_no_tools_and_an_unpublished_port() {
  make_bare_host
  start_plain_demo --env HEAPLENS_SNAPSHOT_INTERVAL=1s
  doflame
  assert_matches stderr 'the service draws'
  assert_leak_drawn "$demo_leak"
  doflame_refuses 1 'needs heaplens on this host' --diff "$hprof"
  doflame_refuses 1 'Leave it out' --engine jeprof
  doflame --diff 3s
  assert_growth_drawn "$demo_leak"
}

test_host_networking() {
  make_bare_host
  make_plain_image
  local port candidate
  for candidate in "$image" "$plain"; do
    port=$(perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1)->sockport')
    container=$(start --network host --env "HEAPLENS_LISTEN=127.0.0.1:$port" "$candidate" serve --demo --leak-rate 8MiB)
    wait_until 60 has_leaked "http://127.0.0.1:$port" "$demo_leak"
    doflame "$container"
    assert_leak_drawn "$demo_leak"
  done
}

# The evidence outlives an OOM kill.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.

limit=$((200 * mebibyte))

# assert_kill_leaves_evidence PATTERN IMAGE ARGUMENTS...: as deployed, but with less memory.
# Sets $container, and $last to the name of the last profile.
assert_kill_leaves_evidence() {
  local profiles leaked total
  container=$(start "${pod_options[@]}" --memory $limit --memory-swap $limit "${@:2}")
  assert_equal "$(timeout 120 docker wait "$container")" 137
  assert_equal "$(docker inspect --format '{{.State.OOMKilled}}' "$container")" true

  docker cp "$container:/var/lib/heaplens" dumps
  mapfile -t profiles < <(find dumps -name 'heaplens-*.pb.gz' -printf '%T@ %p\n' | sort -n | cut -d' ' -f2)
  ((${#profiles[@]} >= 2)) || fail "expected a profile at several marks, found: $(ls -A dumps)"
  gzip --test "${profiles[@]}"
  last=${profiles[-1]##*/}

  "$heaplens" convert "dumps/$last" --to folded >last.perf
  leaked=$(bytes_in last.perf "$1") total=$(bytes_in last.perf .)
  echo "       ${#profiles[@]} profiles; $last has $((leaked / mebibyte)) of $((total / mebibyte)) MiB in the leak" >&3
  ((leaked * 2 > total && leaked > limit / 3)) || fail "the leak is not most of the last profile"
}

test_the_profile_left_by_an_oom_kill_names_the_leak() {
  read_deployment
  assert_kill_leaves_evidence "$demo_leak" "$image" "${pod_args[@]}" --leak-rate 20MiB

  echo "the next process lists that profile and opens it"
  container=$(start --read-only --volumes-from "$container" --env HEAPLENS_DUMP_DIR=/var/lib/heaplens "$image")
  local url
  url=http://$(address_of "$container"):9334
  wait_until 60 get "$url/" --output page.html
  assert_matches page.html "saved\?name=$last"
  get "$url/saved?name=$last" --output saved.svg
  assert_matches saved.svg "<title>[^<]*$demo_leak"
}

test_a_wrapped_program_leaves_its_profile_too() {
  local wrapped
  wrapped=$(image_of wrapped)
  read_deployment
  assert_kill_leaves_evidence leak_block "$wrapped" $((20 * mebibyte / 16))
}

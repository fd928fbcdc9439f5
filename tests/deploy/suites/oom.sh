# The evidence outlives an OOM kill.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.

test_the_profile_left_by_an_oom_kill_names_the_leak() {
  local limit=$((200 * mebibyte)) profiles leaked total
  read_deployment
  container=$(start "${pod_options[@]}" --memory $limit --memory-swap $limit "$image" "${pod_args[@]}" --leak-rate 20MiB)
  assert_equal "$(timeout 120 docker wait "$container")" 137
  assert_equal "$(docker inspect --format '{{.State.OOMKilled}}' "$container")" true

  docker cp --quiet "$container:/var/lib/heaplens" dumps
  mapfile -t profiles < <(find dumps -name 'heaplens-*.pb.gz' -printf '%T@ %p\n' | sort -n | cut -d' ' -f2)
  ((${#profiles[@]} >= 2)) || fail "expected a profile at several marks, found: $(ls -A dumps)"
  gzip --test "${profiles[@]}"

  "$heaplens" convert "${profiles[-1]}" --to folded >last.perf
  leaked=$(bytes_in last.perf "$demo_leak") total=$(bytes_in last.perf .)
  echo "       ${#profiles[@]} profiles; the last has $((leaked / mebibyte)) of $((total / mebibyte)) MiB in the leak" >&3
  ((leaked * 2 > total && leaked > limit / 3)) || fail "the leak is not most of the last profile"
}

#!/usr/bin/env bash
# Builds the images and runs the named suites of suites/, or all of them.
# `.ci/deploy` installs what they need. NIX_INPUTS=real builds with the real nixpkgs and crane.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/deploy/nix.sh
source "$here/nix.sh"
# shellcheck source=tests/deploy/harness.sh
source "$here/harness.sh"
# shellcheck source=tests/deploy/helpers.sh
source "$here/helpers.sh"

suites=("$here"/suites/*.sh)
if (($#)); then
  suites=()
  for name; do
    [[ -f $here/suites/$name.sh ]] || fail "there is no suite $name; see $here/suites"
    suites+=("$here/suites/$name.sh")
  done
fi

require docker jq kubectl nix xmllint
snapshot_checkout
archive=$(build_heaplens_image)
image=$run_id:heaplens
load_image "$archive" "$image"
heaplens=$(build "$checkout" default)/bin/heaplens
echo "built $("$heaplens" --version) and its image in $SECONDS s"

for suite in "${suites[@]}"; do run_suite "$suite"; done
collect_garbage
report

#!/usr/bin/env bash
# Builds both archives in the usual store and again in an empty one, and compares them.
# The second build starts from nothing, so this takes minutes and is not part of CI.
set -euo pipefail
export NIX_INPUTS=stand-ins
# shellcheck source=tests/deploy/nix.sh
source "$(dirname "$0")/nix.sh"

checksums() {
  local image oci
  image=$(build_heaplens_image) && oci=$(build "$checkout" image-oci) &&
    sha256sum <"$image" && sha256sum <"$oci"
}

snapshot_checkout
first=$(checksums)

cache=$(mktemp -d)
store=$cache/store
trap 'chmod -R u+w "$cache"; rm -rf "$cache"' EXIT
second=$(checksums)

printf 'usual store (image, image-oci):\n%s\nempty store:\n%s\n' "$first" "$second"
if [[ $first != "$second" ]]; then
  echo "the archives differ" >&2
  exit 1
fi
echo "the archives are identical"

#!/usr/bin/env bash
# Builds the flake's image against the stand-ins and loads it into Docker as TAG.
set -euo pipefail
if (($# != 1)) || [[ $1 == -* ]]; then
  echo "usage: tests/deploy/build-image.sh TAG" >&2
  exit 2
fi
# shellcheck source=tests/deploy/nix.sh
source "$(dirname "$0")/nix.sh"

snapshot_checkout
archive=$(build_heaplens_image)
load_image "$archive" "$1"

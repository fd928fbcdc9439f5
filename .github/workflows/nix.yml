# `.ci/deploy` builds the flake against stand-ins. This builds it against the real nixpkgs and crane.
name: nix

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  image:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: cachix/install-nix-action@v31
      - name: Install the host's tools for the tests
        run: |
          sudo apt-get update
          sudo apt-get install --yes libdevel-nytprof-perl libjemalloc-dev libxml2-utils redis-tools
      - run: nix build .#image --print-build-logs
      - run: nix flake check --print-build-logs
      - name: Test the images
        run: nix develop --command tests/deploy/run.sh flake images doflame inject oom
        env:
          NIX_INPUTS: real

{
  description = "Test-only stand-in for crane: the host's cargo, offline, on crates it has already fetched";
  outputs = _: { mkLib = import ./lib.nix; };
}

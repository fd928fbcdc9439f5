{
  description = "Test-only stand-in for nixpkgs: its attribute names, this Debian host's programs";
  outputs = _: { legacyPackages.${builtins.currentSystem} = import ./packages.nix; };
}

{
  description = "Test-only stand-in for flake-utils: the host's system alone";
  outputs = _: {
    lib.eachSystem =
      _: outputsFor:
      builtins.mapAttrs (_: value: { ${builtins.currentSystem} = value; }) (
        outputsFor builtins.currentSystem
      );
  };
}

{
  description = "A Rust service with heaplens, and its image";

  inputs = {
    # Replace /path/to/heaplens, here and in Cargo.toml, with your clone of heaplens.
    heaplens.url = "git+file:///path/to/heaplens";
    nixpkgs.follows = "heaplens/nixpkgs";
    crane.follows = "heaplens/crane";
    flake-utils.follows = "heaplens/flake-utils";
  };

  outputs =
    {
      heaplens,
      nixpkgs,
      crane,
      flake-utils,
      ...
    }:
    flake-utils.lib.eachSystem [ "x86_64-linux" "aarch64-linux" ] (
      system:
      let
        pkgs = nixpkgs.legacyPackages.${system};
        package = import ./package.nix pkgs (crane.mkLib pkgs);
      in
      {
        packages.default = package;
        packages.image = heaplens.lib.mkProfiledImage { inherit pkgs package; };
      }
    );
}

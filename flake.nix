{
  description = "An always-on jemalloc heap profiler";

  inputs = {
    nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";
    crane.url = "github:ipetkov/crane/v0.23.4";
    flake-utils.url = "github:numtide/flake-utils";
  };

  outputs =
    {
      nixpkgs,
      crane,
      flake-utils,
      ...
    }:
    let
      crateFor = pkgs: import ./nix/crate.nix pkgs (crane.mkLib pkgs);
      mkProfiledImage = import ./nix/profiled-image.nix (pkgs: (crateFor pkgs).package);
    in
    {
      lib = { inherit mkProfiledImage; };
      templates.default = {
        path = ./nix/template;
        description = "A Rust service with heaplens, and its image";
      };
    }
    // flake-utils.lib.eachSystem [ "x86_64-linux" "aarch64-linux" ] (
      system:
      let
        pkgs = nixpkgs.legacyPackages.${system};
        crate = crateFor pkgs;
        image = mkProfiledImage {
          inherit pkgs;
          inherit (crate) package;
          config.Cmd = [
            "serve"
            "--demo"
          ];
          config.Labels."org.opencontainers.image.licenses" = crate.manifest.license;
        };
      in
      {
        packages = {
          inherit image;
          default = crate.package;
          image-inject = import ./nix/inject-image.nix pkgs crate;
          image-oci = import ./nix/oci-archive.nix pkgs image;
        };
        inherit (crate) checks;
        devShells.default = import ./nix/shell.nix pkgs (crane.mkLib pkgs);
        # `nix fmt` names no files, and nixfmt by itself would wait on standard input.
        formatter = pkgs.nixfmt-tree;
      }
    );
}

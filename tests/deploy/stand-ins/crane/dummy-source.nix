# A workspace with the dependencies of `src` and none of its code, so that editing the code keeps their build.
# As in crane, every package loses its `links` key, and gets an empty build script in the store.
pkgs: src:
let
  inherit (builtins) concatStringsSep filter pathExists;
  manifests = import ./manifest.nix pkgs.lib;
  dummy = builtins.toFile "dummy.rs" "#![allow(dead_code)]\npub fn main() {}\n";

  stub =
    member:
    let
      manifest = manifests.read "${src}/${member}";
      reduced =
        pkgs.lib.filterAttrs (
          key: _: builtins.match "(.*dependencies|features|patch|profile|target|workspace)" key != null
        ) manifest
        // {
          package = {
            inherit (manifest.package) name version edition;
            build = dummy;
          };
        };
      roots = filter (file: pathExists "${src}/${member}/${file}") [
        "src/lib.rs"
        "src/main.rs"
      ];
    in
    ''
      install -D ${manifests.write reduced} $out/${member}/Cargo.toml
      for file in ${toString roots}; do install -D ${dummy} $out/${member}/$file; done
    '';

  lock = builtins.toFile "Cargo.lock" (
    builtins.unsafeDiscardStringContext (builtins.readFile "${src}/Cargo.lock")
  );
in
pkgs.runCommand "dummy-source" { } ''
  install -D ${lock} $out/Cargo.lock
  ${concatStringsSep "" (map stub (manifests.members src))}
''

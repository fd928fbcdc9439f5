# A crate with the dependencies of `src` and none of its code, so that editing the code keeps their build.
pkgs: src:
let
  inherit (builtins)
    attrValues
    concatStringsSep
    isAttrs
    isList
    mapAttrs
    toJSON
    ;

  assignments = set: attrValues (mapAttrs (key: value: "${toJSON key} = ${toToml value}") set);
  toToml =
    value:
    if isAttrs value then
      "{ ${concatStringsSep ", " (assignments value)} }"
    else if isList value then
      "[${concatStringsSep ", " (map toToml value)}]"
    else
      toJSON value;

  manifest = pkgs.lib.importTOML "${src}/Cargo.toml";
  reduced =
    pkgs.lib.filterAttrs (
      key: _: builtins.match "(.*dependencies|features|patch|profile|target)" key != null
    ) manifest
    // {
      package = { inherit (manifest.package) name version edition; };
    };
  plain = builtins.unsafeDiscardStringContext;
in
pkgs.runCommand "dummy-source"
  {
    manifest = plain (concatStringsSep "\n" (assignments reduced));
    lock = builtins.toFile "Cargo.lock" (plain (builtins.readFile "${src}/Cargo.lock"));
  }
  ''
    mkdir -p $out/src
    echo "$manifest" >$out/Cargo.toml
    cp $lock $out/Cargo.lock
    echo 'fn main() {}' | tee $out/build.rs >$out/src/main.rs
  ''

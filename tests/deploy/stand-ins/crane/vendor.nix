# The sources that a Cargo.lock names, in $out/crates, and the cargo configuration that selects them.
# As in crane, each crate of a registry is a link to a store path of its own, which becomes the
# directory of its compile units.
pkgs: lockFile:
let
  inherit (builtins) concatStringsSep elemAt filter;
  packages = filter (package: package ? source) (pkgs.lib.importTOML lockFile).package;
  caches = pkgs.lib.splitString ":" (builtins.getEnv "STAND_IN_CRATE_CACHES");

  fromRegistry =
    package:
    let
      name = "${package.name}-${package.version}";
      archive = builtins.path {
        name = "${package.name}.crate";
        path = builtins.head (filter builtins.pathExists (map (cache: "${cache}/${name}.crate") caches));
        recursive = false;
        sha256 = package.checksum;
      };
      unpacked = pkgs.runCommand "cargo-package-${name}" { } ''
        mkdir $out
        tar -xzf ${archive} -C $out --strip-components=1 --no-same-owner
        echo '{"files":{},"package":"${package.checksum}"}' >$out/.cargo-checksum.json
      '';
    in
    "ln -s ${unpacked} $out/crates/${name}\n";

  fromGit =
    package:
    let
      parts = builtins.match "git[+](.*)#(.*)" package.source;
      url = elemAt parts 0;
      checkout = builtins.fetchGit {
        inherit url;
        rev = elemAt parts 1;
        allRefs = true;
      };
    in
    ''
      cp -r --no-preserve=mode ${checkout} $out/crates/${package.name}-${package.version}
      echo '{"files":{},"package":null}' >$out/crates/${package.name}-${package.version}/.cargo-checksum.json
      echo 'source.${package.name} = { git = "${url}", replace-with = "vendor" }' >>$out/config.toml
    '';
in
pkgs.runCommand "vendor-cargo-deps" { } ''
  mkdir -p $out/crates
  echo 'source.crates-io.replace-with = "vendor"' >$out/config.toml
  echo 'source.vendor.directory = "/build/vendor/crates"' >>$out/config.toml
  ${concatStringsSep "" (
    map (package: if package ? checksum then fromRegistry package else fromGit package) packages
  )}
''

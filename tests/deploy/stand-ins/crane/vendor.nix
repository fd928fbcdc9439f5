# The sources that a Cargo.lock names, in $out/crates, and the cargo configuration that selects them.
# As in crane, each crate of a registry is a link to a store path of its own, which becomes the
# directory of its compile units.
pkgs: lockFile:
let
  inherit (builtins) concatStringsSep elemAt filter;
  manifests = import ./manifest.nix pkgs.lib;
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

  # As in crane, each package of a repository stands alone: it has the files that `cargo package` lists,
  # and a manifest that inherits nothing.
  fromGit =
    source:
    let
      parts = builtins.match "git[+](.*)#(.*)" source;
      url = elemAt parts 0;
      checkout = builtins.fetchGit {
        inherit url;
        rev = elemAt parts 1;
        allRefs = true;
      };
      extract =
        member:
        let
          manifest = manifests.resolve (manifests.read checkout).workspace (
            manifests.read "${checkout}/${member}"
          );
        in
        ''
          crate=$out/crates/${manifest.package.name}-${manifest.package.version}
          mkdir $crate
          cd ${checkout}/${member}
          # At the root, cargo lists the files of all default members. crane skips those that are not here.
          files=$(cargo package --offline --exclude-lockfile --list --target-dir /build/target)
          for file in $files; do
            if [ -e $file ]; then cp -L --parents --no-preserve=mode $file $crate; fi
          done
          cp ${manifests.write manifest} $crate/Cargo.toml
          echo '{"files":{},"package":null}' >$crate/.cargo-checksum.json
        '';
    in
    ''
      ${concatStringsSep "" (map extract (manifests.members checkout))}
      echo 'source."${url}" = { git = "${url}", replace-with = "vendor" }' >>$out/config.toml
    '';

  kinds = builtins.partition (package: package ? checksum) packages;
  repositories = pkgs.lib.unique (map (package: package.source) kinds.wrong);
in
pkgs.runCommand "vendor-cargo-deps" { } ''
  export PATH=${builtins.getEnv "STAND_IN_RUST_SYSROOT"}/bin:$PATH CARGO_HOME=/build/cargo-home
  mkdir -p $out/crates
  echo 'source.crates-io.replace-with = "vendor"' >$out/config.toml
  echo 'source.vendor.directory = "/build/vendor/crates"' >>$out/config.toml
  ${concatStringsSep "" (map fromRegistry kinds.right ++ map fromGit repositories)}
''

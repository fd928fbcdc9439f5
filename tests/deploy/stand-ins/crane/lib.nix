pkgs:
let
  inherit (builtins) getEnv;
  inherit (pkgs) lib stdenv;

  # Where the files of crates.io are in a binary that crane built, once it has erased the store path's hash.
  vendored = "/nix/store/eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee-vendor-cargo-deps/${builtins.hashString "sha256" "registry+https://github.com/rust-lang/crates.io-index"}";

  manifests = import ./manifest.nix lib;
  packageOf =
    src:
    let
      manifest = manifests.read src;
    in
    (manifests.resolve manifest.workspace manifest).package;

  # Runs `script` in a copy of `src`, on top of the target directory in `cargoArtifacts`.
  # Sources and vendored crates are always at the same paths, so cargo finds that work fresh.
  runCargo =
    suffix:
    {
      src,
      original ? src,
      pname ? (packageOf original).name,
      version ? (packageOf original).version,
      cargoArtifacts ? null,
      env ? { },
      nativeBuildInputs ? [ ],
      disallowedRequisites ? [ ],
      meta ? { },
      outputs ? [ "out" ],
      ...
    }:
    script:
    pkgs.runCommand "${pname}${suffix}-${version}"
      (
        env
        // {
          inherit
            cargoArtifacts
            disallowedRequisites
            meta
            outputs
            pname
            version
            ;
          nativeBuildInputs = nativeBuildInputs ++ [ (getEnv "STAND_IN_RUST_SYSROOT") ];
          rustVersion = getEnv "STAND_IN_RUST_VERSION";
          # Two habits of Nix's toolchain that the flake has to undo: DWARF that names the compiler's
          # store path, and (below) no build ID.
          CFLAGS = "-fdebug-prefix-map=/usr/lib/gcc=${stdenv.cc.cc}/lib/gcc";
        }
      )
      ''
        export RUSTFLAGS="-C link-arg=-Wl,--build-id=none ''${RUSTFLAGS-}"
        RUSTFLAGS+=" -C link-arg=-Wl,-rpath,${stdenv.cc.libc}/lib --remap-path-prefix=/build/vendor/crates=${vendored}"
        export CARGO_HOME=/build/cargo-home CARGO_NET_OFFLINE=true
        ln -s ${import ./vendor.nix pkgs "${original}/Cargo.lock"} vendor
        install -D vendor/config.toml $CARGO_HOME/config.toml
        cp -r --no-preserve=mode ${src} source
        cd source
        if [ -n "$cargoArtifacts" ]; then tar -xf $cargoArtifacts; fi
        ${script}
      '';

  check = name: args: command: runCargo "-${name}" args "cargo ${command}\ntouch $out";
in
{
  cleanCargoSource =
    path:
    builtins.path {
      inherit path;
      name = "source";
      filter =
        file: type: type == "directory" || builtins.match ".*([.]rs|[.]toml|/Cargo[.]lock)" file != null;
    };

  # /seed.tar, where the sandbox has it, is an earlier result of this function. It acts as a compiler
  # cache: cargo keeps what has the same version, features and flags, above all jemalloc.
  buildDepsOnly =
    args:
    runCargo "-deps"
      {
        env = args.env or { };
        src = import ./dummy-source.nix pkgs args.src;
        original = args.src;
      }
      ''
        if [ -f /seed.tar ]; then tar -xf /seed.tar; fi
        cargo build --release --locked ${if args.doCheck or true then "--all-targets" else ""}
        tar --format=posix -cf $out target
      '';

  # Like crane's own hook, this keeps the vendored sources out of the closure.
  buildPackage =
    args:
    runCargo "" args ''
      mkdir -p $out/bin
      cargo build --release --locked --message-format json-render-diagnostics |
        jq -r '.executable // empty' | xargs cp -t $out/bin
      ${if args.doCheck or true then "cargo test --release --locked" else ""}
      ${args.postInstall or ""}
      ${pkgs.removeReferencesTo}/bin/remove-references-to \
        $(find ../vendor ../vendor/crates/* -maxdepth 0 -type l -printf '-t %l ') $out/bin/*
      python3 ${./move-std.py} "/build/rustc-$(rustc --version | cut -d' ' -f2)-src" $out/bin/*
      ${if args.dontStrip or false then "" else "strip -S $out/bin/*"}
      ${args.postFixup or ""}
      ${pkgs.standIn.copyHostLibraries}
    '';

  cargoTest = args: check "test" args "test --release --locked ${args.cargoTestExtraArgs}";
  cargoClippy = args: check "clippy" args "clippy --release --locked ${args.cargoClippyExtraArgs}";
  cargoDoc = args: check "doc" args "doc --release --locked --no-deps";
  cargoFmt = args: check "fmt" args "fmt -- --check";
  devShell = { packages, ... }: pkgs.runCommand "shell" { inherit packages; } "touch $out";
}

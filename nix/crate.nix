# The heaplens command with its debug symbols, and the checks of `nix flake check`.
pkgs: craneLib:
let
  inherit (pkgs) lib stdenv;
  inherit (lib) fileset;
  cargoToml = lib.importTOML ../Cargo.toml;
  # The version and the licence are the workspace's.
  manifest = cargoToml.package // cargoToml.workspace.package;

  common = {
    pname = manifest.name;
    inherit (manifest) version;
    # Whole directories: cleanCargoSource would drop the page's assets, the C agent and the fixtures.
    src = fileset.toSource {
      root = ../.;
      fileset = fileset.difference (fileset.unions [
        ../Cargo.toml
        ../Cargo.lock
        ../rustfmt.toml
        ../LICENSE-APACHE
        ../LICENSE-MIT
        ../build.rs
        ../src
        ../recorder
        ../tests
        ../benches
        ../agent
        ../examples
      ]) ../tests/deploy;
    };
    strictDeps = true;
    # jemalloc's configure fails under _FORTIFY_SOURCE when it is not optimized.
    hardeningDisable = [ "fortify" ];
    env = {
      # Nix's linker adds no build ID unless asked, and dumps are matched to binaries by it.
      RUSTFLAGS = "-C link-arg=-Wl,--build-id=sha1";
    }
    # jemalloc aborts on a kernel whose pages are larger than it was built for.
    // lib.optionalAttrs stdenv.hostPlatform.isAarch64 { JEMALLOC_SYS_WITH_LG_PAGE = "16"; };
  };

  # The package does not wait for the development dependencies; the checks share one build of them.
  forPackage = common // {
    doCheck = false;
  };
  forChecks = common // {
    cargoArtifacts = craneLib.buildDepsOnly common;
  };

  command = forPackage // {
    cargoArtifacts = craneLib.buildDepsOnly forPackage;
    dontStrip = true;
    # An image whose `heaplens run` cannot work must not be built.
    env = common.env // {
      HEAPLENS_REQUIRE_AGENT = "1";
    };
    nativeBuildInputs = [
      pkgs.nukeReferences
      pkgs.removeReferencesTo
    ];
    # jemalloc's DWARF names header directories, which would pull the compiler into the image.
    postFixup = ''
      remove-references-to -t ${stdenv.cc.cc} -t ${lib.getDev stdenv.cc.libc} $out/bin/*
    '';
    disallowedRequisites = [ stdenv.cc.cc ];
    meta = {
      inherit (manifest) description;
      mainProgram = "heaplens";
    };
  };

  # A build of its own, so that no other output depends on the static link.
  withStaticLink = craneLib.buildPackage (
    command
    // {
      outputs = [
        "out"
        "static"
      ];
      postInstall = ''
        cargo rustc --release --locked --package heaplens --bin heaplens -- -C strip=symbols \
          -C target-feature=+crt-static -C relocation-model=static -L ${lib.getOutput "static" stdenv.cc.libc}/lib
        install -D -t $static/bin target/''${CARGO_BUILD_TARGET-}/release/heaplens
        nuke-refs $static/bin/heaplens
      '';
    }
  );
in
{
  inherit manifest;

  package = craneLib.buildPackage command;
  # For a container that has no Nix store.
  inherit (withStaticLink) static;

  # Each covers the workspace's default members, which are heaplens and the recorder.
  checks = {
    # The integration tests start programs from a usual Linux host, which a Nix build lacks.
    tests = craneLib.cargoTest (forChecks // { cargoTestExtraArgs = "--lib --bins"; });
    clippy = craneLib.cargoClippy (
      forChecks // { cargoClippyExtraArgs = "--all-targets -- --deny warnings"; }
    );
    doc = craneLib.cargoDoc (
      lib.recursiveUpdate forChecks { env.RUSTDOCFLAGS = "--deny warnings"; }
    );
    fmt = craneLib.cargoFmt { inherit (common) pname version src; };
  };
}

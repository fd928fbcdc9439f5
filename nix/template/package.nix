pkgs: craneLib:
let
  inherit (pkgs) lib stdenv;

  common = {
    # Keeps Rust and TOML files only. Use lib.fileset if the build reads others.
    src = craneLib.cleanCargoSource ./.;
    strictDeps = true;
    doCheck = false;
    # jemalloc's configure fails under _FORTIFY_SOURCE when it is not optimized.
    hardeningDisable = [ "fortify" ];
    env = {
      # The build ID ties a heap dump to the binary that wrote it.
      RUSTFLAGS = "-C link-arg=-Wl,--build-id=sha1";
    }
    # Lets the same binary run on Arm kernels with 4, 16 or 64 KiB pages.
    // lib.optionalAttrs stdenv.hostPlatform.isAarch64 { JEMALLOC_SYS_WITH_LG_PAGE = "16"; };
  };
in
craneLib.buildPackage (
  common
  // {
    cargoArtifacts = craneLib.buildDepsOnly common;
    meta.mainProgram = "my-service";
    # Flamegraphs need the symbols. They name the compiler's headers, so cut that tie to it.
    dontStrip = true;
    nativeBuildInputs = [ pkgs.removeReferencesTo ];
    postFixup = "remove-references-to -t ${stdenv.cc.cc} -t ${lib.getDev stdenv.cc.libc} $out/bin/*";
  }
)

# `nix develop`. crane adds rustc, cargo, clippy and rustfmt.
pkgs: craneLib:
craneLib.devShell {
  # jemalloc's configure fails under _FORTIFY_SOURCE in a debug build.
  hardeningDisable = [ "fortify" ];
  packages = [
    (import ./jeprof.nix pkgs)
    pkgs.flamegraph
    pkgs.jq
    pkgs.kubectl
    pkgs.perl
    pkgs.pprof
    pkgs.shellcheck
    pkgs.skopeo
  ];
}

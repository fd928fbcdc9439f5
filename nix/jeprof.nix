# nixpkgs leaves jeprof's shebang at /usr/bin/env, and jeprof looks for its tools on PATH.
pkgs:
let
  # Without /usr/bin/file, jeprof takes every program for a Windows one and reads no line tables.
  script = pkgs.runCommand "jeprof.pl" { } ''
    sed 's|/usr/bin/file|${pkgs.file}/bin/file|g' ${pkgs.jemalloc}/bin/jeprof >$out
  '';
in
pkgs.writeShellScriptBin "jeprof" ''
  export PATH=${
    pkgs.lib.makeBinPath [
      pkgs.binutils-unwrapped
      pkgs.coreutils
      pkgs.curlMinimal
    ]
  }:$PATH
  exec ${pkgs.perl}/bin/perl ${script} "$@"
''

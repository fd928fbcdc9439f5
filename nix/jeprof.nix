# nixpkgs leaves jeprof's shebang at /usr/bin/env, and jeprof looks for its tools on PATH.
pkgs:
pkgs.writeShellScriptBin "jeprof" ''
  export PATH=${
    pkgs.lib.makeBinPath [
      pkgs.binutils-unwrapped
      pkgs.coreutils
      pkgs.curlMinimal
    ]
  }:$PATH
  exec ${pkgs.perl}/bin/perl ${pkgs.jemalloc}/bin/jeprof "$@"
''

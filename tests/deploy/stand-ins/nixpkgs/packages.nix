let
  lib = import ./lib.nix;
  system = builtins.currentSystem;

  runCommand =
    name:
    {
      nativeBuildInputs ? [ ],
      meta ? { },
      passthru ? { },
      ...
    }@attributes:
    script:
    derivation (
      removeAttrs attributes [
        "meta"
        "passthru"
      ]
      // {
        inherit name script system;
        builder = "/bin/bash";
        args = [
          "-euo"
          "pipefail"
          "-c"
          ''eval "$script"''
        ];
        PATH = lib.makeBinPath (nativeBuildInputs ++ [ "/usr" ]);
      }
    )
    // passthru
    // {
      inherit meta;
    };

  # Host programs need the host's libraries. They go to $out/fhs, which the image lays over /.
  # No /bin/sh or /usr/bin/env reaches the image unless the flake asks for it.
  copyHostLibraries = ''
    for library in $(ldd $out/bin/* 2>/dev/null | grep -P '^\t' | grep -oP '/\S+' | grep -v ^/nix/store | sort -u); do
      install -D "$library" "$out/fhs$library"
    done
  '';
  fromHost =
    name: programs: adjust:
    runCommand name { } ''
      mkdir -p $out/bin $out/fhs
      cp -L ${programs} $out/bin/
      ${adjust}
      ${copyHostLibraries}
    '';

  libcOutputs = {
    dev = runCommand "glibc-dev" { } "mkdir $out";
    static = runCommand "glibc-static" { } "install -D -t $out/lib /usr/lib/$(gcc -print-multiarch)/libc.a";
  };

  # For packages that only the development shell names, which is evaluated and never entered.
  nameOnly = name: runCommand name { } "echo 'the stand-ins do not provide ${name}' >&2; exit 1";
in
rec {
  inherit lib runCommand;
  standIn = { inherit copyHostLibraries; };

  stdenv = {
    hostPlatform.isAarch64 = system == "aarch64-linux";
    cc = {
      cc = runCommand "gcc" { } "mkdir $out";
      # What is built here finds these by its RUNPATH in an image, and the host's own outside one.
      libc = runCommand "glibc" { passthru = libcOutputs; } ''
        install -D -t $out/lib /usr/lib/$(gcc -print-multiarch)/{libc.so.6,libm.so.6,libgcc_s.so.1}
      '';
    };
  };
  runCommandCC =
    name: attributes: script:
    let
      CC = "gcc -Wl,-rpath,${stdenv.cc.libc}/lib";
    in
    runCommand name (attributes // { inherit CC; }) "${script}\n${copyHostLibraries}";
  writeShellScriptBin =
    name: text:
    runCommand name { text = "#!${bash}/bin/bash\n${text}"; } ''
      mkdir -p $out/bin
      printf %s "$text" >$out/bin/${name}
      chmod +x $out/bin/${name}
    '';
  removeReferencesTo = writeShellScriptBin "remove-references-to" ''
    edits=()
    while [ "$1" = -t ]; do
      edits+=(-e "s|''${2:11:32}|eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee|g")
      shift 2
    done
    sed -i "''${edits[@]}" "$@"
  '';

  nukeReferences = writeShellScriptBin "nuke-refs" ''
    LC_ALL=C sed -i -E 's|/nix/store/[a-z0-9]{32}-|/nix/store/eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee-|g' "$@"
  '';

  bash = fromHost "bash" "/bin/bash" "";
  binutils-unwrapped = fromHost "binutils" "/usr/bin/{addr2line,c++filt,nm,objdump}" "";
  coreutils = fromHost "coreutils" "/usr/bin/{cat,head,ls,mv,rm,sleep,sort,uname}" "";
  curlMinimal = fromHost "curl" "/usr/bin/curl" "";
  file = fromHost "file" "/usr/bin/file" "cp -L --parents /usr/share/misc/magic.mgc $out/fhs";
  perl = fromHost "perl" "/usr/bin/perl" "cp -r --parents /usr/lib/*/perl-base $out/fhs";
  skopeo = fromHost "skopeo" "/usr/bin/skopeo" "";
  # As in nixpkgs, flamegraph.pl's shebang is patched and jeprof's is not.
  jemalloc = fromHost "jemalloc" "/usr/bin/jeprof" "sed -i '1c#! /usr/bin/env perl' $out/bin/jeprof";
  flamegraph =
    fromHost "flamegraph" "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
      "sed -i '1c#!${perl}/bin/perl' $out/bin/flamegraph.pl";

  jq = nameOnly "jq";
  kubectl = nameOnly "kubectl";
  nixfmt-tree = nameOnly "nixfmt-tree";
  pprof = nameOnly "pprof";
  shellcheck = nameOnly "shellcheck";

  dockerTools = {
    binSh = runCommand "bin-sh" { } "mkdir -p $out/bin; ln -s ${bash}/bin/bash $out/bin/sh";
    caCertificates = runCommand "ca-certificates" { } ''
      mkdir -p $out/etc/ssl/certs
      cat /usr/share/ca-certificates/mozilla/*.crt >$out/etc/ssl/certs/ca-certificates.crt
    '';
    fakeNss = runCommand "fake-nss" { } ''
      mkdir -p $out/etc
      echo nobody:x:65534:65534::/var/empty:/bin/sh >$out/etc/passwd
      echo nobody:x:65534: >$out/etc/group
      echo 'hosts: files dns' >$out/etc/nsswitch.conf
    '';
    # A closed argument set: one that is not modelled here is an error.
    buildLayeredImage =
      {
        name,
        tag,
        contents,
        config,
        extraCommands ? "",
      }:
      let
        roots = runCommand "roots" { paths = builtins.toJSON { inherit contents config; }; } ''
          echo "$paths" >$out
        '';
      in
      runCommand "${name}.tar.gz" {
        inherit contents extraCommands roots;
        config = builtins.toJSON config;
        imageName = name;
        imageTag = tag;
        exportReferencesGraph = [
          "graph"
          roots
        ];
      } "source ${./image.sh}";
  };
}

# lib.mkProfiledImage: an image of one package, with the tools that read its heap dumps.
# docs/deploying.md describes the arguments.
heaplensFor:
{
  pkgs,
  package,
  name ? pkgs.lib.getName package,
  tag ? "latest",
  wrap ? false,
  jeprof ? true,
  contents ? [ ],
  config ? { },
}:
let
  inherit (pkgs) lib dockerTools;
  # Built from the caller's nixpkgs, so that the image has one libc.
  heaplens = heaplensFor pkgs;
  seconds = count: count * 1000000000;

  defaults = {
    User = "65534:65534";
    ExposedPorts."9334/tcp" = { };
    Healthcheck = {
      Test = [
        "CMD"
        (lib.getExe heaplens)
        "healthcheck"
      ];
      Interval = seconds 10;
      Timeout = seconds 5;
      Retries = 3;
    };
    Labels = lib.filterAttrs (_: value: value != "") {
      "org.opencontainers.image.title" = name;
      "org.opencontainers.image.version" = package.version or "";
      "org.opencontainers.image.description" = package.meta.description or "";
      # Tells doflame.sh that it can run the tools from this image.
      "heaplens.tools" = heaplens.version;
    };
  };

  variableName = assignment: builtins.head (lib.splitString "=" assignment);
  callerEnv = config.Env or [ ];
  defaultEnv = builtins.filter (entry: !builtins.elem (variableName entry) (map variableName callerEnv)) [
    "PATH=/bin"
    "HEAPLENS_LISTEN=:9334"
  ];

  wrapper = lib.optionals wrap [
    (lib.getExe heaplens)
    "run"
    "--"
  ];
in
dockerTools.buildLayeredImage {
  inherit name tag;
  contents = lib.unique (
    [ package ]
    ++ contents
    ++ [ heaplens ]
    # These bring perl and binutils, and only `doflame.sh --engine jeprof` needs them.
    ++ lib.optionals jeprof [
      (import ./jeprof.nix pkgs)
      pkgs.flamegraph
      pkgs.perl
    ]
    ++ [
      pkgs.coreutils
      pkgs.curlMinimal
      dockerTools.binSh
      dockerTools.caCertificates
      dockerTools.fakeNss
    ]
  );
  extraCommands = ''
    # `contents` are absolute links, and containerd 2.2.0 to 2.2.2 refuses to follow these two.
    for file in etc/passwd etc/group; do
      cp --remove-destination "$(readlink -f $file)" $file
    done
    # A Docker volume takes its mode from the directory it covers, so any user can write dumps there.
    mkdir -p tmp var/lib/heaplens
    chmod 1777 tmp var/lib/heaplens
  '';
  config = lib.recursiveUpdate defaults config // {
    Entrypoint = wrapper ++ (config.Entrypoint or [ (lib.getExe package) ]);
    Env = defaultEnv ++ callerEnv;
  };
}

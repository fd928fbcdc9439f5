{
  description = "A C program that knows nothing of heaplens, in an image that runs it under `heaplens run`";

  inputs = {
    heaplens.url = "git+file:///path/to/heaplens";
    nixpkgs.follows = "heaplens/nixpkgs";
  };

  outputs =
    { heaplens, nixpkgs, ... }:
    {
      packages = builtins.mapAttrs (
        _: pkgs:
        let
          arguments = {
            inherit pkgs;
            wrap = true;
            package = pkgs.runCommandCC "leaky" { meta.mainProgram = "leaky"; } ''
              mkdir -p $out/bin
              $CC -O1 -Wl,--build-id -o $out/bin/leaky ${./leaky.c}
            '';
            config = {
              Cmd = [ "65536" ];
              Env = [ "HEAPLENS_LISTEN=0.0.0.0:9444" ];
            };
          };
        in
        {
          image = heaplens.lib.mkProfiledImage arguments;
          small = heaplens.lib.mkProfiledImage (arguments // { jeprof = false; });
        }
      ) nixpkgs.legacyPackages;
    };
}

# The init container of k8s/components/inject. It leaves a heaplens that needs no other file in /heaplens.
pkgs:
{ static, manifest, ... }:
pkgs.dockerTools.buildLayeredImage {
  name = "heaplens-inject";
  tag = "latest";
  contents = [ static ];
  config = {
    User = "65534:65534";
    Entrypoint = [ "/bin/heaplens" ];
    Cmd = [
      "copy-to"
      "/heaplens"
    ];
    Labels = {
      "org.opencontainers.image.title" = "heaplens-inject";
      "org.opencontainers.image.version" = manifest.version;
      "org.opencontainers.image.licenses" = manifest.license;
    };
  };
}

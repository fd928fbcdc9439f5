# Writes a gzipped docker-archive, as dockerTools.buildLayeredImage does, in two layers:
# the closure, then absolute links to `contents` with the work of `extraCommands`.
# shellcheck shell=bash disable=SC2154 # The variables are the derivation's attributes.
pack() { tar --sort=name --mtime=@1 --owner=0 --group=0 --numeric-owner --format=gnu "$@"; }

mkdir -p closure/nix/store links archive
grep ^/nix/store graph | sort -u | grep -vx "$roots" | while read -r path; do
  tar -C /nix/store --exclude="${path##*/}/fhs" -c "${path##*/}" | tar -C closure/nix/store -x
  if [[ -d $path/fhs ]]; then cp -rf --no-preserve=mode "$path/fhs/." closure/; fi
done
find closure -path closure/nix -prune -o -type f -exec chmod 555 {} +

for path in $contents; do
  find "$path" -path "$path/fhs" -prune -o ! -type d -printf '%P\n' | while read -r file; do
    mkdir -p "links/$(dirname "$file")"
    [[ -L links/$file ]] || ln -s "$path/$file" "links/$file"
  done
done
(cd links && eval "$extraCommands")

for layer in closure links; do pack -C $layer -cf archive/$layer.tar .; done
cd archive || exit
sha256sum closure.tar links.tar |
  jq -RnSc --argjson config "$config" --arg architecture "$(dpkg --print-architecture)" \
    '{$architecture, $config, os: "linux", created: "1970-01-01T00:00:01Z",
      rootfs: {type: "layers", diff_ids: [inputs | "sha256:" + .[:64]]}}' >config.json
jq -nc --arg tag "$imageName:$imageTag" \
  '[{Config: "config.json", RepoTags: [$tag], Layers: ["closure.tar", "links.tar"]}]' >manifest.json
pack -c config.json closure.tar links.tar manifest.json | gzip -n1 >"$out"

# A docker-archive as an OCI archive. skopeo's own oci-archive output records the time of day.
pkgs: image:
pkgs.runCommand "${image.imageName}-oci.tar" { nativeBuildInputs = [ pkgs.skopeo ]; } ''
  gunzip <${image} >image.tar
  skopeo --insecure-policy --tmpdir "$TMPDIR" copy --quiet \
    docker-archive:image.tar oci:layout:${image.imageName}:${image.imageTag}
  tar --sort=name --mtime=@1 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX \
    -C layout -cf $out blobs index.json oci-layout
''

# Reads and writes the manifests of a workspace.
lib:
let
  inherit (builtins)
    attrValues
    concatStringsSep
    isAttrs
    isList
    mapAttrs
    toJSON
    ;

  assignments = set: attrValues (mapAttrs (key: value: "${toJSON key} = ${toValue value}") set);
  toValue =
    value:
    if isAttrs value then
      "{ ${concatStringsSep ", " (assignments value)} }"
    else if isList value then
      "[${concatStringsSep ", " (map toValue value)}]"
    else
      toJSON value;
in
rec {
  read = directory: lib.importTOML "${directory}/Cargo.toml";

  write = manifest: builtins.toFile "Cargo.toml" (concatStringsSep "\n" (assignments manifest));

  # The directories of the packages, relative to `root`.
  members = root: [ "." ] ++ (read root).workspace.members or [ ];

  # Replaces each `workspace = true` with what it stands for.
  resolve =
    workspace: manifest:
    let
      inherits = value: value.workspace or false;
      field = name: value: if inherits value then workspace.package.${name} else value;
      dependency =
        name: own:
        let
          entry = workspace.dependencies.${name};
          shared = if isAttrs entry then entry else { version = entry; };
          features = shared.features or [ ] ++ own.features or [ ];
        in
        if inherits own then shared // removeAttrs own [ "workspace" ] // { inherit features; } else own;
      table =
        key: value:
        if key == "package" then
          mapAttrs field value
        else if key == "target" then
          mapAttrs (_: mapAttrs table) value
        else if key == "lints" && inherits value then
          workspace.lints
        else if builtins.match ".*dependencies" key != null then
          mapAttrs dependency value
        else
          value;
    in
    mapAttrs table manifest;
}

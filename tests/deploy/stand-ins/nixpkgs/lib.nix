# The few functions of nixpkgs' lib that the flakes call.
let
  inherit (builtins)
    any
    attrNames
    concatStringsSep
    elem
    filter
    foldl'
    isAttrs
    isPath
    isString
    mapAttrs
    ;

  isWithin =
    directory: path: builtins.substring 0 (builtins.stringLength directory + 1) "${path}/" == "${directory}/";

  # A file set is a predicate on absolute paths, which also accepts the directories leading to its files.
  toPredicate =
    set:
    if !isPath set then
      set
    else if builtins.pathExists set then
      path: isWithin (toString set) path || isWithin path (toString set)
    else
      throw "lib.fileset: ${toString set} does not exist";
in
rec {
  fileset = {
    unions = sets: path: any (set: toPredicate set path) sets;
    difference = set: without: path: toPredicate set path && !isWithin (toString without) path;
    toSource =
      { root, fileset }:
      builtins.path {
        name = "source";
        path = root;
        filter = path: _: toPredicate fileset path;
      };
  };

  filterAttrs = keep: set: removeAttrs set (filter (name: !keep name set.${name}) (attrNames set));
  getDev = package: package.dev or package;
  getExe = package: "${package}/bin/${package.meta.mainProgram}";
  getName = package: package.pname or (builtins.parseDrvName package.name).name;
  getOutput = output: package: package.${output} or package;
  importTOML = path: fromTOML (builtins.readFile path);
  makeBinPath = packages: concatStringsSep ":" (map (package: "${package}/bin") packages);
  optionalAttrs = condition: set: if condition then set else { };
  optionals = condition: list: if condition then list else [ ];
  recursiveUpdate =
    old: new:
    old
    // mapAttrs (
      name: value:
      if isAttrs value && isAttrs (old.${name} or null) then recursiveUpdate old.${name} value else value
    ) new;
  splitString = separator: text: filter isString (builtins.split "[${separator}]" text);
  unique = foldl' (seen: item: if elem item seen then seen else seen ++ [ item ]) [ ];
}

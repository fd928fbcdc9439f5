#!/usr/bin/env python3
"""Fails if imports run in a circle, or if code outside cli/ is compiled only for the command.

Each name is followed through re-exports to the file that defines it. At every level of the module tree,
the files and folders that stand side by side must then have an order. Tests may import anything.

Usage: tests/imports.py SOURCE_DIR...
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Module = tuple[str, ...]

COMMENT_OR_TEXT = re.compile(r"//[^\n]*|r(#+)\".*?\"\1|'(?:\\.|[^'\\])'|\"(?:\\.|[^\"\\])*\"", re.S)
TEST_ITEM = re.compile(r"#\[cfg\((?:all\()?test\b[^\]]*\][^;{]*[;{]")
USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([^;<]+);")
PATH = re.compile(r"(?<![\w:$])\w+(?:::\w+)+")


@dataclass
class Source:
    file: Path
    is_folder: bool
    imports: list[Module] = field(default_factory=list)
    # Names that the file takes from elsewhere, for itself or to pass on.
    aliases: dict[str, Module] = field(default_factory=dict)


def without_tests(code: str) -> str:
    while found := TEST_ITEM.search(code):
        end, depth = found.end(), int(found.group().endswith("{"))
        while depth:
            depth += {"{": 1, "}": -1}.get(code[end], 0)
            end += 1
        code = code[: found.start()] + code[end:]
    return code


def flatten(tree: str) -> Iterator[tuple[str, Module]]:
    """Each name of a use tree, and its path."""
    prefixes: list[list[str]] = [[]]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        path, _, alias = text.strip().partition(" as ")
        whole = prefixes[-1] + [part for part in path.split("::") if part]
        if mark == "{":
            prefixes.append(whole)
        elif path:
            whole = whole[:-1] if whole[-1] == "self" else whole
            yield alias or whole[-1], tuple(whole)
        if mark == "}":
            prefixes.pop()


def read(file: Path) -> Source:
    code = without_tests(COMMENT_OR_TEXT.sub('""', file.read_text()))
    source = Source(file, is_folder=file.name in ("mod.rs", "lib.rs"))
    for visibility, tree in USE.findall(code):
        for name, path in flatten(tree):
            source.aliases[name] = path
            # A re-export counts only if the file also uses the name.
            if not visibility or re.search(rf"\b{name}\b", USE.sub("", code)):
                source.imports.append(path)
    source.imports += [tuple(path.split("::")) for path in PATH.findall(USE.sub("", code))]
    return source


def definer(sources: dict[Module, Source], at: Module, path: Module) -> Module:
    """The module that defines what `path` names. For another crate's item, that is `at`."""
    for index, part in enumerate(path):
        if part in ("crate", "super", "self"):
            at = {"crate": (), "super": at[:-1], "self": at}[part]
        elif (*at, part) in sources:
            at = (*at, part)
        elif (alias := sources[at].aliases.get(part)) and alias[0] != part:
            return definer(sources, at, alias + path[index + 1 :])
        else:
            break
    return at


def circles(sources: dict[Module, Source]) -> Iterator[str]:
    graphs: dict[Module, dict[str, dict[str, str]]] = {}
    for module, source in sources.items():
        for path in source.imports:
            target = definer(sources, module, path)
            # Naming a module takes nothing from it; each use of its items is an import of its own.
            if target == module or target[-1:] == path[-1:] and sources[target].is_folder:
                continue
            depth = next(i for i in range(len(module) + 1) if module[i : i + 1] != target[i : i + 1])
            user, used = ((*side, "mod")[depth] for side in (module, target))
            example = f"{source.file} imports {'::'.join(path)}"
            graphs.setdefault(module[:depth], {}).setdefault(user, {}).setdefault(used, example)
    for graph in graphs.values():
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield "a circle:" + "".join(f"\n  {graph[a][b]}" for a, b in zip(circle, circle[1:]))


def faults(root: Path) -> Iterator[str]:
    sources: dict[Module, Source] = {}
    for file in sorted(root.rglob("*.rs")):
        module = file.relative_to(root).with_suffix("").parts
        if "tests" not in module and module != ("main",):
            sources[module[:-1] if module[-1] in ("mod", "lib") else module] = read(file)
    yield from circles(sources)
    # Without the feature, clippy then reports whatever only the command uses as dead code.
    for module, source in sources.items():
        if module[:1] not in ((), ("cli",)) and 'feature = "cli"' in source.file.read_text():
            yield f"{source.file} has code for the command alone; move that under cli/"


def main() -> int:
    found = [fault for root in sys.argv[1:] for fault in faults(Path(root))]
    print("\n".join(found) or "imports are in order")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

"""usage: move-std.py DIRECTORY PROGRAM...

nixpkgs' rustc leaves the standard library where it was built: in DIRECTORY/library, with its own
dependencies in DIRECTORY/vendor. rustup's says /rustc/COMMIT/library and /rust/deps. This rewrites
the DWARF of programs in place, and keeps every offset.
"""

import re
import struct
import subprocess
import sys
from pathlib import Path

RUSTUP_STD = rb"/rustc/[0-9a-f]{40}"
DW_LNS_SET_BASIC_BLOCK = b"\x07"


def section(program: Path, name: str) -> slice:
    table = subprocess.check_output(["readelf", "--wide", "--sections", program], text=True)
    offset, size = (int(field, 16) for field in table.split(f" {name} ")[1].split()[2:4])
    return slice(offset, offset + size)


def move_strings(strings: bytes, directory: bytes) -> bytes:
    """The directories of compile units. /rust/deps stays, since nothing can grow here."""
    return re.sub(
        RUSTUP_STD + rb"([^\0]*)",
        lambda found: (directory + found[1]).ljust(len(found[0]), b"\0"),
        strings,
    )


def move_line_tables(tables: bytearray, directory: bytes) -> bytearray:
    """The bytes that a header loses become opcodes that change no address and no line."""
    unit = 0
    while unit < len(tables):
        length, version, old_size = struct.unpack_from("<IHI", tables, unit)
        if version <= 4:
            place = slice(unit + 10, unit + 10 + old_size)
            header = re.sub(RUSTUP_STD, directory, tables[place])
            with_vendor = header.replace(b"/rust/deps/", directory + b"/vendor/")
            if len(with_vendor) <= old_size:
                header = with_vendor
            tables[place] = header.ljust(old_size, DW_LNS_SET_BASIC_BLOCK)
            struct.pack_into("<I", tables, unit + 6, len(header))
        unit += 4 + length
    return tables


def main() -> None:
    directory = sys.argv[1].encode()
    for program in map(Path, sys.argv[2:]):
        content = bytearray(program.read_bytes())
        strings, tables = section(program, ".debug_str"), section(program, ".debug_line")
        content[strings] = move_strings(content[strings], directory)
        content[tables] = move_line_tables(content[tables], directory)
        program.write_bytes(content)


main()

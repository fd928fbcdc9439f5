#!/bin/sh
# Makes seeds/elf: programs of a few kB, each with another form of symbols or DWARF.
# Needs gcc, clang, llvm-dwp, binutils, rustc and xz.
set -eu
seeds=$(cd "$(dirname "$0")" && pwd)/seeds/elf
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mkdir -p "$seeds"
cd "$work"

cat >a.cc <<'END'
volatile long total;
__thread long own;
namespace shop {
template <class T> struct Cart {
    static void add(T n) { total += n; if (__builtin_expect(total == 3, 0)) own++; total++; }
};
__attribute__((noinline)) void keep(int n) { [n] { Cart<int>::add(n); }(); }
}
int main(int n, char **) { shop::keep(n); shop::Cart<int>::add(n); }
END
cat >a.rs <<'END'
#![no_std]
static mut TOTAL: u8 = 0;
#[inline(always)]
fn add<T>(n: u8) { unsafe { (&raw mut TOTAL).write_volatile(n) } }
#[inline(never)]
pub fn main() { (|| add::<u8>(1))() }
END

link() { ld -N --no-warn-rwx-segments -Ttext=0x180 --build-id -e 0x180 -o "$@"; }
compile() { "$@" -O2 -fno-asynchronous-unwind-tables -fno-exceptions -fdebug-prefix-map="$work"=. -c a.cc; }

compile gcc -gdwarf-4 && link dwarf4 a.o
compile clang -gdwarf-5 -ffunction-sections && link dwarf5 a.o
objcopy --compress-debug-sections=zlib dwarf4 zlib
objcopy --compress-debug-sections=zstd dwarf4 zstd

objcopy --strip-debug dwarf4 symbols && xz symbols
objcopy --strip-all --add-section .gnu_debugdata=symbols.xz --add-gnu-debuglink=dwarf4 dwarf4 stripped

# The target takes a program for its own package.
compile clang -gdwarf-5 -gsplit-dwarf && link split a.o && llvm-dwp a.dwo -o a.dwp
for section in $(readelf -SW a.dwp | grep -o '\.debug[a-z_.]*'); do
    objcopy --dump-section "$section=part" a.dwp && objcopy --add-section "$section=part" split
done

rustc --crate-type lib --emit obj -O -C debuginfo=1 -C panic=abort --remap-path-prefix "$work=." a.rs
link rust a.o

install -m 644 dwarf4 dwarf5 zlib zstd stripped split rust "$seeds"

//! What a program's file says of its loader and its allocator, even when it is stripped. `doctor` and `run`
//! both go by this.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use memchr::memmem;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, elf};

use crate::error::Result;
use crate::symbols::file;

/// Libraries that replace malloc.
const ALLOCATOR_LIBRARIES: [&str; 6] =
    ["libjemalloc", "libtcmalloc", "libmimalloc", "libsnmalloc", "libhardened_malloc", "libtbbmalloc_proxy"];
/// Libraries that must be the first to be loaded, and that check each block's history themselves.
pub(super) const SANITIZERS: [&str; 4] = ["libasan", "libhwasan", "liblsan", "libtsan"];

pub(super) struct Linkage {
    pub(super) architecture: Architecture,
    /// `None` for a static program, and for a library.
    pub(super) loader: Option<String>,
    pub(super) allocator: Allocator,
    pub(super) constants: Constants,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Allocator {
    Libc,
    /// A shared library that replaces malloc, as the program or LD_PRELOAD names it.
    Shared {
        path: String,
        is_jemalloc: bool,
    },
    /// It is built in, and replaces malloc for every library too.
    Exported {
        is_jemalloc: bool,
        has_mallctl: bool,
    },
    /// It is built in beside the C library's.
    Private(PrivateAllocator),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PrivateAllocator {
    Go,
    Jemalloc,
    Mimalloc,
}

/// What the file's string constants show. They outlast stripping, where symbols do not.
#[derive(Clone, Copy, Default)]
pub(super) struct Constants {
    jemalloc: bool,
    mimalloc: bool,
    pub(super) rust: bool,
    pub(super) jemalloc_with_profiling: bool,
    pub(super) jemalloc_with_prefix: bool,
    pub(super) options_that_sample: bool,
    pub(super) heaplens_server: bool,
    /// It has `heaplens::allocator!(A)`.
    pub(super) heaplens_wrapper: bool,
}

impl Linkage {
    /// `preloaded` is the value of LD_PRELOAD. Only the first `max_bytes` of the constants are searched.
    pub(super) fn read(path: &Path, preloaded: &str, max_bytes: u64) -> Result<Self> {
        let cache = ReadCache::new(file::open_regular(path)?);
        let parsed = ElfFile64::<Endianness, _>::parse(&cache).map_err(|_| file::not_elf(path))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let interpreter =
            |header: &elf::ProgramHeader64<_>| header.interpreter(parsed.endian(), &cache).ok()?;
        let exports = |name: &str| {
            (parsed.dynamic_symbols()).any(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name))
        };
        let mut libraries: Vec<String> = preloaded.split([':', ' ']).map(str::to_owned).collect();
        if let Ok(table) = parsed.elf_dynamic_table() {
            let needed = table.iter().filter(|entry| entry.tag == elf::DT_NEEDED);
            libraries.extend(needed.filter_map(|entry| table.string(entry).ok()).map(text));
        }
        let range = parsed.section_by_name(".rodata").and_then(|section| section.file_range());
        let constants =
            range.zip(File::open(path).ok()).map_or_else(Constants::default, |((start, size), file)| {
                Constants::search(file, start, size.min(max_bytes))
            });

        let is_allocator = |path: &String| {
            ALLOCATOR_LIBRARIES.iter().chain(&SANITIZERS).any(|name| file_name(path).starts_with(name))
        };
        let allocator = if exports("malloc") {
            let has_mallctl = exports("mallctl");
            Allocator::Exported { is_jemalloc: has_mallctl || constants.jemalloc, has_mallctl }
        } else if let Some(path) = libraries.into_iter().find(is_allocator) {
            Allocator::Shared { is_jemalloc: file_name(&path).starts_with("libjemalloc"), path }
        } else if parsed.section_by_name(".go.buildinfo").is_some() {
            Allocator::Private(PrivateAllocator::Go)
        } else if constants.jemalloc {
            Allocator::Private(PrivateAllocator::Jemalloc)
        } else if constants.mimalloc && constants.rust {
            // CPython has mimalloc too, but leaves it unused.
            Allocator::Private(PrivateAllocator::Mimalloc)
        } else {
            Allocator::Libc
        };
        let loader = parsed.elf_program_headers().iter().find_map(interpreter).map(text);
        Ok(Self { architecture: parsed.architecture(), loader, allocator, constants })
    }

    pub(super) fn has_loader_named(&self, start: &str) -> bool {
        self.loader.as_ref().is_some_and(|loader| file_name(loader).starts_with(start))
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Constants {
    /// Reads a piece at a time, since `run` shares the program's memory limit.
    fn search(mut file: impl Read + Seek, start: u64, size: u64) -> Self {
        const PIECE: u64 = 256 << 10;
        /// Longer than any text that is looked for, with what follows it.
        const OVERLAP: u64 = 64;
        let (mut found, mut piece) = (Self::default(), Vec::new());
        for offset in (0..size).step_by(PIECE as usize) {
            piece.clear();
            let sought = file.seek(SeekFrom::Start(start.saturating_add(offset)));
            let length = (size - offset).min(PIECE + OVERLAP);
            if sought.and_then(|_| file.by_ref().take(length).read_to_end(&mut piece)).unwrap_or(0) == 0 {
                break;
            }
            let has = |text: &str| memmem::find(&piece, text.as_bytes()).is_some();
            found.jemalloc |= has("<jemalloc>: ");
            found.mimalloc |= has("mimalloc: ");
            found.rust |= has("library/core/src/") || has("/rustc/");
            found.jemalloc_with_profiling |= has("heap_v2/%");
            found.jemalloc_with_prefix |= has("_RJEM_MALLOC_CONF");
            found.heaplens_server |= has("HEAPLENS_LISTEN");
            // In two parts, or this program would have the text too.
            found.heaplens_wrapper |= has(&["HEAPLENS_WRAPS", "AN_ALLOCATOR"].join("_"));
            // The library's own advice has these words too, in a sentence.
            let option = "prof:true";
            found.options_that_sample |= memmem::find_iter(&piece, option)
                .any(|at| (at as u64) < PIECE && !piece[at + option.len()..].starts_with(b", "));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn a_text_is_found_wherever_the_pieces_part_and_only_inside_the_section() {
        let search = |at: usize, text: &str, size: u64| {
            let mut bytes = vec![0; 600 << 10];
            bytes[at..at + text.len()].copy_from_slice(text.as_bytes());
            Constants::search(Cursor::new(bytes), 0, size)
        };
        for at in (256 << 10) - 16..(256 << 10) + 70 {
            assert!(search(at, "<jemalloc>: ", 300 << 10).jemalloc, "{at}");
            assert!(search(at, "prof:true,prof_active", 300 << 10).options_that_sample, "{at}");
            assert!(!search(at, "prof:true, and restart", 300 << 10).options_that_sample, "{at}");
        }
        assert!(!search(1000, "<jemalloc>: ", 1005).jemalloc);
    }
}

//! Reads a program's `main` and its dependencies from its file, with or without DWARF.

use memchr::memmem;
use object::read::elf::SectionHeader;

use super::file::ElfFile;
use super::{Elf, ModuleFiles};
use crate::profile::{Program, Rust, dependency_crate};

const CHUNK_BYTES: u64 = 128 << 10;
const MAX_PATH_BYTES: usize = 512;
/// Constants beyond this are embedded data, and reading them would only fill the page cache.
const MAX_CONSTANT_BYTES: u64 = 64 << 20;

impl ModuleFiles {
    /// `None` for a library. It reads the symbol table and the constants, so the answer is worth keeping.
    pub(crate) fn program(&self) -> Option<Program> {
        self.binary.is_program.then(|| {
            let main = self.main_frame();
            let is_rust = main.as_ref().is_some_and(|main| main.function.contains("::"));
            let mut program =
                Program { main, rust: if is_rust { Rust::Main } else { Rust::None }, ..Program::default() };
            if is_rust || !self.symbol_table().has_symbol_table {
                let _ = self.binary.read(|file| read_constants(file, &mut program));
            }
            program
        })
    }
}

impl Elf {
    /// Stripping leaves the compiler's name in the file, though distributions remove it.
    pub(crate) fn is_built_by_rustc(&self) -> bool {
        let comment = |file: &ElfFile| file.read_small(file.find(".comment")?.file_range(file.endian)?);
        self.read(comment)
            .ok()
            .flatten()
            .is_some_and(|comment| memmem::find(&comment, b"rustc version").is_some())
    }
}

/// Each place where a crate may panic leaves its file's path among the constants.
fn read_constants(file: &ElfFile, program: &mut Program) {
    let Some((start, size)) = file.find(".rodata").and_then(|section| section.file_range(file.endian)) else {
        return;
    };
    for offset in (0..size.min(MAX_CONSTANT_BYTES)).step_by(CHUNK_BYTES as usize - MAX_PATH_BYTES) {
        let Some(chunk) = file.read_small((start.saturating_add(offset), CHUNK_BYTES.min(size - offset)))
        else {
            break;
        };
        program.dependencies.extend(rust_paths(&chunk).filter_map(dependency_crate));
        program.has_jemalloc |= memmem::find(&chunk, b"<jemalloc>: ").is_some();
    }
}

/// Rust's strings have no terminator, so a path may start with the end of the text before it.
fn rust_paths(constants: &[u8]) -> impl Iterator<Item = &str> {
    let mut previous = 0;
    memmem::find_iter(constants, ".rs").filter_map(move |at| {
        let end = at + ".rs".len();
        let text =
            &constants[std::mem::replace(&mut previous, end).max(end.saturating_sub(MAX_PATH_BYTES))..end];
        let start = text.iter().rposition(|byte| !byte.is_ascii_graphic()).map_or(0, |before| before + 1);
        str::from_utf8(&text[start..]).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_with_and_without_end_marks() {
        let constants = b"\0no such key/c/registry/src/i/odd-one-1.0.0/src/a.rssrc/main.rs\0\xff/app/vendor/lru/src/lib.rs\0";
        assert_eq!(
            rust_paths(constants).filter_map(dependency_crate).collect::<Vec<_>>(),
            ["odd_one", "lru"]
        );
    }
}

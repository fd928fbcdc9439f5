//! What a program is made of, as far as its file tells even when stripped.

use memchr::memmem;
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, elf};

use super::Elf;
use super::elf::{Parsed, with_parsed};
use crate::error::Result;

pub(crate) struct Linkage {
    /// `None` for a static program, and for a library.
    pub(crate) loader: Option<String>,
    /// The shared libraries that it names.
    pub(crate) libraries: Vec<String>,
    pub(crate) is_program: bool,
    constants: Vec<u8>,
}

impl Linkage {
    pub(crate) fn of(file: &Elf) -> Result<Self> {
        with_parsed(&file.path, |parsed| {
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let constants = parsed.section_by_name(".rodata").and_then(|section| section.data().ok());
            Self {
                loader: loader_of(parsed).map(text),
                libraries: needed_libraries(parsed).into_iter().map(text).collect(),
                is_program: file.is_program,
                constants: constants.unwrap_or_default().to_vec(),
            }
        })
    }

    /// Whether `text` is among its string constants.
    pub(crate) fn holds(&self, text: &str) -> bool {
        self.after(text).next().is_some()
    }

    /// What follows each place where `text` stands in its constants.
    pub(crate) fn after<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a [u8]> {
        memmem::find_iter(&self.constants, text).map(|start| &self.constants[start + text.len()..])
    }
}

/// A statically linked program has none.
pub(crate) fn loader_of<'a>(parsed: &Parsed<'a>) -> Option<&'a [u8]> {
    parsed
        .elf_program_headers()
        .iter()
        .find_map(|header| header.interpreter(parsed.endian(), parsed.data()).ok()?)
}

pub(crate) fn needed_libraries<'a>(parsed: &Parsed<'a>) -> Vec<&'a [u8]> {
    let Ok(table) = parsed.elf_dynamic_table() else { return Vec::new() };
    table
        .iter()
        .filter(|entry| entry.tag == elf::DT_NEEDED)
        .filter_map(|entry| table.string(entry).ok())
        .collect()
}

//! Gives addresses their names, from the symbol tables and DWARF of ELF files.

pub(crate) mod budget;
mod dwarf;
pub(crate) mod elf;
pub(crate) mod file;
pub(crate) mod find;
pub(crate) mod layout;
mod loaded;
mod main_frame;
pub(crate) mod names;
mod pace;
mod paths;
mod program;
pub(crate) mod resolve;
pub(crate) mod stripped;
mod symbolizer;
mod table;
#[cfg(all(test, profiling))]
mod tests;

pub(crate) use self::elf::Elf;
pub(crate) use self::find::{Finder, ModuleFiles, ProcessFiles};
pub(crate) use self::loaded::Build;
pub(crate) use self::symbolizer::{Symbolizer, Urgency};

//! Symbolizes addresses, from the symbol tables and DWARF of ELF files.

mod build;
mod dwarf;
pub(crate) mod elf;
pub(crate) mod file;
pub(crate) mod find;
mod generic_names;
mod hop_names;
pub(crate) mod load_bias;
pub(crate) mod lookup_budget;
mod main_frame;
pub(crate) mod names;
mod paths;
mod program_info;
mod rate_limit;
pub(crate) mod resolve;
pub(crate) mod stripped;
mod symbol_table;
mod symbolizer;
mod task_calls;
#[cfg(all(test, jemalloc))]
mod tests;
mod variables;

pub(crate) use self::build::Build;
pub(crate) use self::elf::Elf;
pub(crate) use self::find::{Finder, ModuleFiles, ProcessFiles};
pub(crate) use self::hop_names::HopNames;
pub(crate) use self::symbolizer::{Symbolizer, Urgency};

//! What a program's file lacks for good names.

use super::ProgramKind;
use crate::finding::{Finding, Severity};
use crate::profile::MAY_BE_STANDARD;
use crate::symbols::ModuleFiles;

/// Why frames have no names, or no lines.
pub(crate) fn check_names(files: &ModuleFiles) -> Option<Finding> {
    let kind = || ProgramKind::of(&files.binary);
    if !files.symbol_table().has_symbol_table {
        let cause = format!(
            "The program is stripped, so only the functions that it exports have names. {MAY_BE_STANDARD}"
        );
        return Some(Finding::new(Severity::Warning, cause, kind().how_to_get_names()));
    }
    let cause = "The program has no DWARF, so frames have function names but no lines or inlined calls.";
    files.dwarf().is_none().then(|| Finding::new(Severity::Hint, cause, kind().how_to_get_lines()))
}

pub(crate) fn check_build_id(files: &ModuleFiles) -> Option<Finding> {
    if files.binary.build_id.is_some() {
        return None;
    }
    let cause = "The program has no build ID, so a dump cannot prove which build it came from.";
    Some(Finding::new(Severity::Hint, cause, ProgramKind::of(&files.binary).how_to_get_a_build_id()?))
}

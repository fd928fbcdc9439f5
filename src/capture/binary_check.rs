//! What a program's file lacks for good names.

use super::program_kind::ProgramKind;
use super::{Finding, Severity};
use crate::symbols::ModuleFiles;

pub(super) const STRIPPED: &str =
    "The program is stripped, so only the functions that it exports have names.";
pub(super) const NO_DWARF: &str =
    "The program has no DWARF, so frames have function names but no lines or inlined calls.";

pub(crate) fn check_binary(files: &ModuleFiles) -> Vec<Finding> {
    let (kind, mut findings) = (ProgramKind::of(&files.binary), Vec::new());
    if !files.symbol_table().has_symbol_table {
        findings.push(Finding::new(Severity::Warning, STRIPPED, kind.how_to_get_names()));
    } else if files.dwarf().is_none() {
        findings.push(Finding::new(Severity::Hint, NO_DWARF, kind.how_to_get_lines()));
    }
    if let Some(fix) = kind.how_to_get_a_build_id().filter(|_| files.binary.build_id.is_none()) {
        let cause = "The program has no build ID, so a dump cannot prove which build it came from.";
        findings.push(Finding::new(Severity::Hint, cause, fix));
    }
    findings
}

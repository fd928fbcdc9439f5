//! What a program's file lacks for good names.

use super::{Finding, Severity};
use crate::symbols::ModuleFiles;

pub(crate) fn check_binary(files: &ModuleFiles) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !files.symbol_table().has_symbol_table {
        findings.push(Finding::new(
            Severity::Warning,
            "The program is stripped, so its frames have addresses and no names.",
            "Build it with `strip = false`, or give the unstripped file to `heaplens flame --binary`.",
        ));
    } else if files.dwarf().is_none() {
        findings.push(no_dwarf());
    }
    if files.binary.build_id.is_none() {
        findings.push(Finding::new(
            Severity::Hint,
            "The program has no build ID, so a dump cannot prove which build it came from.",
            "Link with `-Wl,--build-id`; for Rust, set RUSTFLAGS=\"-C link-arg=-Wl,--build-id\".",
        ));
    }
    findings
}

pub(super) fn no_dwarf() -> Finding {
    Finding::new(
        Severity::Hint,
        "The program has no DWARF, so frames have function names but no lines or inlined calls.",
        "Put `debug = \"line-tables-only\"` under [profile.release] in Cargo.toml, or compile C with -g.",
    )
}

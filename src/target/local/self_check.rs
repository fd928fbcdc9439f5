//! The self-check of this process's stacks and samples.

use std::env;

use heaplens_recorder::{in_flight, ledger, unwind};

use super::backend::Backend;
use crate::finding::{Finding, Severity};
use crate::profile::sampling;
use crate::target::records::ledger_view::{MISSED_SAMPLES, has_missed_samples, sampled_bytes};
use crate::units::{MIB, format_bytes};

/// Twice the 95% margin, since the check is made again and again and must not cry wolf.
const MARGINS: i64 = 2;
/// For what was allocated before the recorder started, and what heaplens holds outside its arena.
const SLACK_BYTES: u64 = 8 * MIB;

pub(super) fn unwinding() -> Vec<Finding> {
    let mut findings = Vec::new();
    if env::var_os("HEAPLENS_UNWINDER")
        .is_some_and(|choice| !["", "heaplens", "jemalloc"].iter().any(|known| choice == *known))
    {
        let cause = "HEAPLENS_UNWINDER names no unwinder, so the default is in use.";
        findings.push(Finding::new(Severity::Warning, cause, "Set it to heaplens or jemalloc."));
    }
    if unwind::misses_frames() {
        let cause = "Stacks miss frames, because the program lacks unwind tables. Rust before 1.92 leaves them out \
                     under panic = \"abort\".";
        let fix = "Build with RUSTFLAGS=\"-C force-unwind-tables=yes\", or with a newer Rust.";
        findings.push(Finding::new(Severity::Warning, cause, fix));
    }
    if cfg!(target_env = "gnu") && !unwind::follows_late_libraries() {
        let cause = "This glibc is older than 2.35, so a stack may end early in a library that is loaded after the start.";
        let fix = "Build such libraries with frame pointers, or set HEAPLENS_UNWINDER=jemalloc.";
        findings.push(Finding::new(Severity::Hint, cause, fix));
    }
    findings
}

/// Compares the sampled total with the allocator's own. `has_gap` says that older blocks may be unsampled.
pub(super) fn totals(backend: &dyn Backend, has_gap: bool) -> Option<Finding> {
    if has_missed_samples(&ledger::reader()) {
        let (cause, fix) = MISSED_SAMPLES;
        return Some(Finding::new(Severity::Warning, cause, fix));
    }
    // Calls from C are not counted as in flight, so a difference must also repeat.
    let mut differences = (0..3).map(|_| {
        let ((ever_before, live_before), flying_before) =
            (sampled_bytes(&ledger::reader()), in_flight::bytes());
        let counted = backend.live_bytes()?;
        let (flying_after, (ever, sampled)) = (in_flight::bytes(), sampled_bytes(&ledger::reader()));
        // The heap moves between the readings, by no more than what was allocated and freed meanwhile.
        let moved = 2 * ever.saturating_sub(ever_before) + live_before.saturating_sub(sampled);
        let variance = sampling::byte_variance(0.0, counted.max(sampled) as f64, backend.sampling().interval);
        let allowed = [
            (MARGINS * sampling::margin(variance)) as u64,
            SLACK_BYTES,
            moved,
            flying_before as u64,
            flying_after as u64,
        ];
        let is_off = counted.abs_diff(sampled) > allowed.into_iter().fold(0, u64::saturating_add);
        (is_off && !(has_gap && sampled < counted)).then_some((counted, sampled))
    });
    let (counted, sampled) = differences.try_fold((0, 0), |_, difference| difference)?;
    Some(Finding::new(
        Severity::Warning,
        format!(
            "The samples add up to {}, but jemalloc holds {} for the application, so profiles are off by more than \
             their margins.",
            format_bytes(sampled),
            format_bytes(counted)
        ),
        backend.fix_for_wrong_total(),
    ))
}

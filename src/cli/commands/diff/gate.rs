//! `--fail-above`.

use std::process::ExitCode;

use crate::analysis::ranking::Amount;
use crate::cli::commands::site_args::{margin_cell, value_cell};
use crate::cli::output::terminal;
use crate::error::{Error, Result};
use crate::profile::{Metric, NoteKind, Profile};

pub(super) fn check_metric(metric: &Metric) -> Result<()> {
    if matches!(&*metric.unit, "bytes" | "count") {
        return Ok(());
    }
    Err(Error::invalid_option(format!("--fail-above takes bytes or a count, and {} is neither", metric.name))
        .with_fix("compare two heaps, or choose another --metric"))
}

/// Why growth could go unseen in this pair, if it could.
pub(super) fn blind_spot(before: &Profile, after: &Profile, is_of_one_service: bool) -> Option<&'static str> {
    if after.notes.iter().any(|note| note.kind == NoteKind::LostStacks) {
        return Some("the later profile lacks stacks");
    }
    let identities = before.identity.zip(after.identity);
    let was_cleared = identities.is_some_and(|(then, now)| then.process == now.process && then != now);
    if was_cleared {
        return Some("sampling was switched in between");
    }
    (is_of_one_service && before.is_same_process(after) == Some(false))
        .then_some("the process was another by then")
}

pub(super) fn judge(limit: u64, total: Amount, metric: &Metric, blind_spot: Option<&str>) -> ExitCode {
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    let [growth, allowed] = [total.change(), limit].map(|value| value_cell(metric, value));
    let is_above = total.change() > limit;
    if is_above && total.change() > total.margin().unwrap_or(0) {
        terminal::hint(&format!(
            "--fail-above fails: {} grew by {growth}, which is more than {allowed}",
            metric.name
        ));
        return ExitCode::FAILURE;
    }
    if let Some(cause) = blind_spot {
        terminal::hint(&format!(
            "--fail-above fails, because growth cannot be ruled out: {cause}; take both again"
        ));
        return ExitCode::FAILURE;
    }
    if total.margin().is_some_and(|margin| margin > limit) {
        terminal::warn(&format!(
            "--fail-above passes, but growth of {allowed} could hide in noise of {}; sample more densely, or use --focus",
            margin_cell(metric, total.margin())
        ));
    }
    ExitCode::SUCCESS
}

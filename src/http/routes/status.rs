//! The self-check.

use serde::Serialize;

use super::Call;
use crate::capture::{Finding, Sampling, Severity};
use crate::error::Result;
use crate::http::App;
use crate::http::problems::{self, Problem};
use crate::http::reply::Reply;

#[derive(Serialize)]
struct Status {
    ok: bool,
    version: &'static str,
    sampling: Sampling,
    unwinder: &'static str,
    tracking: bool,
    cpu_profiles: usize,
    dwarf_loads: u64,
    findings: Vec<Finding>,
    recent_errors: Vec<Problem>,
}

pub(super) fn status(app: &App, _call: &Call) -> Result<Reply> {
    let (source, findings) = (app.profiler.source(), app.findings());
    let activity = source.activity();
    Reply::json(&Status {
        ok: findings.iter().all(|finding| finding.severity < Severity::Error),
        version: env!("CARGO_PKG_VERSION"),
        sampling: source.sampling().unwrap_or(Sampling { active: false, interval: 0 }),
        unwinder: activity.unwinder,
        tracking: activity.is_tracking,
        cpu_profiles: activity.cpu_profiles,
        dwarf_loads: app.profiler.dwarf_loads(),
        findings,
        recent_errors: problems::latest(),
    })
}

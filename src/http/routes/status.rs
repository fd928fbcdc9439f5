//! The self-check.

use super::Call;
use crate::error::Result;
use crate::finding::Severity;
use crate::http::reply::Reply;
use crate::http::wire::Status;
use crate::http::{App, recent_errors};

pub(super) fn status(app: &App, _call: &Call) -> Result<Reply> {
    let (target, findings) = (app.monitor.target(), app.findings());
    Reply::json(&Status {
        ok: findings.iter().all(|finding| finding.severity < Severity::Error),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        sampling: Some(app.profiler().sampling().unwrap_or_default()),
        sampler: Some(target.sampler().to_owned()),
        unwinder: Some(target.unwinder().to_owned()),
        tracking: target.tracking().is_ok_and(|tracking| tracking.is_on()),
        cpu_profiles: target.cpu().map_or(0, |cpu| cpu.recordings()),
        dwarf_loads: app.profiler().dwarf_loads(),
        findings,
        recent_errors: recent_errors::latest(),
    })
}

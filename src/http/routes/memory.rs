//! Where the memory is, as JSON and for Prometheus.

use super::Call;
use crate::analysis::breakdown::Part;
use crate::error::Result;
use crate::http::App;
use crate::http::reply::Reply;

pub(super) fn memory(app: &App, _call: &Call) -> Result<Reply> {
    Reply::json(&app.profiler().memory_in_detail()?)
}

pub(super) fn metrics(app: &App, _call: &Call) -> Result<Reply> {
    let memory = app.profiler().memory()?;
    let mut gauges = Gauges::default();
    gauges.one(
        "used_bytes",
        "What counts against the limit; without a limit, RSS.",
        Some(memory.pressure.used),
    );
    gauges.one("limit_bytes", "HEAPLENS_MEMORY_LIMIT, or else the cgroup's limit.", memory.pressure.limit);
    gauges.one("rss_bytes", "The process's resident memory.", Some(memory.rss));
    gauges.parts("rss_part_bytes", "The parts that add up to heaplens_rss_bytes.", &memory.parts.list());
    let within = memory.within_parts.list().map(|(_, part)| part);
    gauges.parts("rss_within_part_bytes", "What is known of the inside of those parts.", &within);
    gauges.one(
        "allocated_bytes",
        "What the application has allocated, resident or not.",
        Some(memory.allocated),
    );
    let peak = app.monitor.target().heap().ok().and_then(|heap| heap.peak_bytes());
    gauges.one("peak_bytes", "The sampled heap at its highest, however brief.", peak);
    gauges.one("untouched_bytes", "Allocated but never touched, so not in RSS.", Some(memory.untouched));
    gauges.one("swapped_bytes", "Swapped out, so not in RSS.", Some(memory.swapped));
    if let Some(cgroup) = memory.cgroup {
        gauges.one("cgroup_usage_bytes", "The cgroup's usage, with its page cache.", Some(cgroup.usage));
        gauges.parts(
            "cgroup_part_bytes",
            "The parts that add up to heaplens_cgroup_usage_bytes.",
            &cgroup.parts.list(),
        );
    }
    if let Ok((snapshots, bytes)) = app.jobs.history().map(|history| history.size()) {
        gauges.one("history_snapshots", "Snapshots held for the leak verdict.", Some(snapshots as u64));
        gauges.one("history_bytes", "About how much memory those snapshots take.", Some(bytes as u64));
    }
    Ok(Reply::new("text/plain; version=0.0.4; charset=utf-8", gauges.0))
}

/// Prometheus's text format.
#[derive(Default)]
struct Gauges(String);

impl Gauges {
    fn one(&mut self, name: &str, help: &str, value: Option<u64>) {
        if let Some(value) = value {
            self.describe(name, help);
            self.0 += &format!("heaplens_{name} {value}\n");
        }
    }

    fn parts(&mut self, name: &str, help: &str, parts: &[Part]) {
        self.describe(name, help);
        for Part { key, bytes, .. } in parts {
            self.0 += &format!("heaplens_{name}{{part=\"{key}\"}} {bytes}\n");
        }
    }

    fn describe(&mut self, name: &str, help: &str) {
        self.0 += &format!("# HELP heaplens_{name} {help}\n# TYPE heaplens_{name} gauge\n");
    }
}

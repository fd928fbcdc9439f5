//! Gauges for Prometheus: where the memory is, and the verdict.

use std::fmt::{Display, Write};

use super::Call;
use crate::analysis::breakdown::{Breakdown, Part, Pressure};
use crate::analysis::leaks::Verdict;
use crate::error::Result;
use crate::http::App;
use crate::http::reply::Reply;
use crate::monitor::BriefVerdict;
use crate::profile::short_name;

/// A generic function's name can take kilobytes, and a scraper may refuse a whole page for one long label.
const MAX_LABEL_BYTES: usize = 200;

pub(super) fn metrics(app: &App, _call: &Call) -> Result<Reply> {
    let memory = app.profiler().memory()?;
    let mut gauges = Gauges::default();
    add_memory(&mut gauges, &memory);
    let peak = app.monitor.target().heap().ok().and_then(|heap| heap.peak_bytes());
    gauges.one("peak_bytes", "The sampled heap at its highest, however brief.", peak);
    let history = app.jobs.history().ok().map(|history| history.summary());
    let is_sampling = app.profiler().sampling().is_ok_and(|sampling| sampling.active);
    gauges.one(
        "profiling_ok",
        "1 if allocations are sampled, and the history gets its snapshots. /status says why not.",
        Some(u8::from(is_sampling && !history.is_some_and(|history| history.is_failing))),
    );
    if let Some(history) = history {
        gauges.one("history_snapshots", "Snapshots held for the leak verdict.", Some(history.snapshots));
        gauges.one("history_bytes", "About how much memory those snapshots take.", Some(history.bytes));
        gauges.one("history_seconds", "The time that those snapshots cover.", Some(history.seconds.round()));
    }
    if let Some(verdict) = app.jobs.latest_verdict() {
        add_verdict(&mut gauges, &verdict, memory.pressure);
    }
    Ok(Reply::new("text/plain; version=0.0.4; charset=utf-8", gauges.0))
}

fn add_memory(gauges: &mut Gauges, memory: &Breakdown) {
    gauges.one(
        "used_bytes",
        "What counts against the limit; without a limit, RSS.",
        Some(memory.pressure.used),
    );
    gauges.one("limit_bytes", "HEAPLENS_MEMORY_LIMIT, or else the cgroup's limit.", memory.pressure.limit);
    gauges.one("rss_bytes", "The process's resident memory.", Some(memory.rss));
    gauges.parts("rss_part_bytes", "The parts that add up to heaplens_rss_bytes.", &memory.parts.list());
    gauges.one(
        "allocated_bytes",
        "What the application has allocated, resident or not.",
        Some(memory.allocated),
    );
    gauges.one("untouched_bytes", "Allocated but never touched, so not in RSS.", Some(memory.untouched));
    gauges.one("swapped_bytes", "Swapped out, so not in RSS.", Some(memory.swapped));
    if let Some(cgroup) = &memory.cgroup {
        gauges.one("cgroup_usage_bytes", "The cgroup's usage, with its page cache.", Some(cgroup.usage));
        gauges.parts(
            "cgroup_part_bytes",
            "The parts that add up to heaplens_cgroup_usage_bytes.",
            &cgroup.parts.list(),
        );
    }
}

fn add_verdict(gauges: &mut Gauges, brief: &BriefVerdict, pressure: Pressure) {
    gauges.describe("leak_verdict", "1 for the present verdict, and 0 for the other two.");
    for verdict in [Verdict::Leak, Verdict::None, Verdict::TooEarly] {
        gauges.sample("leak_verdict", &[("verdict", verdict.name())], u8::from(verdict == brief.verdict));
    }
    // Two names may be one once they are cut, and Prometheus takes no series twice.
    let mut rates: Vec<([String; 2], f64)> = Vec::new();
    for suspect in &brief.suspects {
        let is_long = suspect.function.len() > MAX_LABEL_BYTES;
        let function = if is_long { short_name(&suspect.function) } else { (&suspect.function).into() };
        let labels = [&*function, suspect.location.as_deref().unwrap_or_default()].map(bounded);
        match rates.iter_mut().find(|(known, _)| *known == labels) {
            Some((_, rate)) => *rate += suspect.bytes_per_second,
            None => rates.push((labels, suspect.bytes_per_second)),
        }
    }
    gauges.describe("leak_bytes_per_second", "How fast the fastest suspects grow.");
    for ([function, location], rate) in &rates {
        gauges.sample("leak_bytes_per_second", &[("function", function), ("location", location)], rate);
    }
    // The rate is the verdict's, and what is left is as of now.
    let left =
        pressure.headroom().filter(|_| brief.rate > 0.0).map(|bytes| (bytes as f64 / brief.rate).round());
    gauges.one("seconds_to_limit", "The time until a leak reaches the limit, at its present rate.", left);
}

/// Keeps the end, where a path has its file and line.
fn bounded(text: &str) -> String {
    let text = text.replace(char::is_control, "\u{fffd}");
    if text.len() <= MAX_LABEL_BYTES {
        return text;
    }
    let earliest = text.len() - MAX_LABEL_BYTES + '…'.len_utf8();
    let end = (earliest..text.len()).find_map(|start| text.get(start..));
    format!("…{}", end.unwrap_or_default())
}

/// Prometheus's text format.
#[derive(Default)]
struct Gauges(String);

impl Gauges {
    fn one(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.describe(name, help);
            let _ = writeln!(self.0, "heaplens_{name} {value}");
        }
    }

    fn parts(&mut self, name: &str, help: &str, parts: &[Part]) {
        self.describe(name, help);
        parts.iter().for_each(|part| self.sample(name, &[("part", part.key)], part.bytes));
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let label = |(key, text): &(&str, &str)| {
            format!("{key}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let labels: Vec<String> = labels.iter().map(label).collect();
        let _ = writeln!(self.0, "heaplens_{name}{{{}}} {value}", labels.join(","));
    }

    fn describe(&mut self, name: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP heaplens_{name} {help}\n# TYPE heaplens_{name} gauge");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::BriefSuspect;

    fn samples_of(suspects: &[(&str, &str)]) -> Vec<String> {
        let suspect = |&(function, location): &(&str, &str)| BriefSuspect {
            function: function.to_owned(),
            location: Some(location.to_owned()),
            bytes_per_second: 2.5,
        };
        let suspects = suspects.iter().map(suspect).collect();
        let mut gauges = Gauges::default();
        let pressure = Pressure { used: 400, limit: Some(1_000) };
        add_verdict(&mut gauges, &BriefVerdict { verdict: Verdict::Leak, suspects, rate: 5.0 }, pressure);
        gauges.0.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn a_name_stays_inside_its_label() {
        assert_eq!(
            samples_of(&[("extern \"C\" fn\n} 1", r"C:\a.rs:7")]),
            [
                r#"heaplens_leak_verdict{verdict="leak"} 1"#,
                r#"heaplens_leak_verdict{verdict="none"} 0"#,
                r#"heaplens_leak_verdict{verdict="too-early"} 0"#,
                r#"heaplens_leak_bytes_per_second{function="extern \"C\" fn�} 1",location="C:\\a.rs:7"} 2.5"#,
                "heaplens_seconds_to_limit 120",
            ]
        );
    }

    #[test]
    fn long_labels_are_cut_and_those_that_become_equal_are_added_up() {
        let [first, second] = ["A", "B"].map(|name| format!("shop::Table<{}>::grow", name.repeat(300)));
        let path = format!("/{}/table.rs:9", "é".repeat(300));
        let samples = samples_of(&[(&first, &path), (&second, &path)]);
        let labels = format!(r#"function="shop::Table::grow",location="…{}/table.rs:9""#, "é".repeat(93));
        assert_eq!(samples[3..samples.len() - 1], [format!("heaplens_leak_bytes_per_second{{{labels}}} 5")]);
    }
}

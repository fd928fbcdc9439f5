//! The leak verdict: what in a history keeps growing, from all memory down to a line.
//!
//! The verdict is a pure function of the history and the options, so the service and the command agree. It is
//! `leak` if there is a suspect. Otherwise it is `too-early`, with `wait` set, if the history is too short or
//! anything in it is still rising beyond noise. Only then is it `none`. Sites are found by the same blame rule as
//! every other view, and `[smaller stacks]` is never a suspect. Judging leaves the history as it was.

mod brief_look;
mod call_tree;
mod evidence;
mod groups;
mod held;
#[cfg(test)]
mod held_out;
mod leak_report;
mod noise;
mod part;
#[cfg(test)]
mod scoring;
mod series;
#[cfg(test)]
mod service;
mod summary;
#[cfg(test)]
mod tests;
mod trend;
#[cfg(test)]
mod tuning;
mod whole;

use std::cmp::Reverse;

use self::call_tree::CallTree;
use self::evidence::{Test, deviations_for};
use self::groups::{Group, Stacks};
use self::leak_report::MAX_LISTED;
pub(crate) use self::leak_report::{
    Doubt, GrowingSite, HistoryPoint, LeakReport, Plateau, Suspect, Unit, Verdict,
};
pub(crate) use self::part::Part;
pub(crate) use self::trend::MIN_POINTS;
use self::trend::{Growth, Trend};
use self::whole::{MIN_PART_GROWTH, Whole};
use super::breakdown::Pressure;
use super::history::{ASSUMED_INTERVAL, History};
use crate::profile::{Pattern, Profile, end_of_path, sampling, short_name};
use crate::units::{MIB, format_bytes};

/// In a long history, growth counts once it has lasted this many seconds.
const SUSTAINED_SECONDS: f64 = 600.0;
/// It takes about so many samples of small blocks for a rise to pass the test.
const NOISE_SAMPLES: f64 = 20.0;
/// A new high that is this share above all before it may be the start of a fast leak.
const JUMP: f64 = 0.1;

/// What a history's times mean, and how much of it a verdict needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VerdictOptions {
    pub(crate) unit: Unit,
    /// The shortest history that gets a verdict.
    pub(crate) min_span: f64,
    /// The time until the next snapshot.
    pub(crate) spacing: f64,
}

impl VerdictOptions {
    /// How much more of `history` a verdict needs, if any.
    fn wait(self, history: &History) -> Option<f64> {
        let snapshots = history.snapshots();
        let observed =
            snapshots.last().zip(snapshots.first()).map_or(0.0, |(last, first)| last.time - first.time);
        let missing = MIN_POINTS.saturating_sub(snapshots.len()) as f64;
        let wait = (self.min_span - observed).max(missing * self.spacing);
        (wait > 0.0 || missing > 0.0).then_some(wait.max(self.spacing).ceil())
    }
}

/// Symbolizes a live history, judges it, and drops the symbols again: the next call may get better ones, such
/// as with lines.
pub(crate) fn symbolize_and_judge(
    history: &mut History,
    options: VerdictOptions,
    skip: Option<&Pattern>,
    symbolize: impl FnOnce(&mut Profile),
) -> LeakReport {
    // Symbolizing is slow and rate-limited, and `too-early` does not need it.
    if options.wait(history).is_some() {
        return judge(history, options, skip);
    }
    let unnamed = history.stacks().locations.clone();
    symbolize(history.stacks_mut());
    let report = judge(history, options, skip);
    let stacks = history.stacks_mut();
    (stacks.locations, stacks.notes) = (unnamed, Vec::new());
    report
}

/// Judges a history that is already symbolized.
pub(crate) fn judge(history: &History, options: VerdictOptions, skip: Option<&Pattern>) -> LeakReport {
    let snapshots = history.snapshots();
    let first = snapshots.first().map_or(0.0, |snapshot| snapshot.time);
    let points: Vec<HistoryPoint> = (snapshots.iter())
        .map(|snapshot| HistoryPoint {
            at: ((snapshot.time - first) * 1e3).round() / 1e3,
            heap: snapshot.entries().fold(0, |sum, entry| entry.bytes.saturating_add(sum)),
            used: snapshot.used,
        })
        .collect();
    let observed = points.last().map_or(0.0, |point| point.at);
    let mut report = LeakReport {
        verdict: Verdict::TooEarly,
        summary: String::new(),
        unit: options.unit,
        observed,
        wait: options.wait(history),
        seconds_to_limit: None,
        suspects: Vec::new(),
        levelled_off: Vec::new(),
        notes: Vec::new(),
        limit: None,
        history: points,
        doubt: None,
        total_rate: None,
        least_visible: None,
    };
    if report.wait.is_none() {
        let test = Test {
            deviations: deviations_for(1),
            min_growth: MIB as f64,
            min_leak: 0.0,
            min_span: options.min_span,
            sustained: if options.unit == Unit::Seconds { SUSTAINED_SECONDS } else { f64::INFINITY },
            headroom: f64::INFINITY,
        };
        let interval = snapshots.last().map_or(0, |snapshot| snapshot.interval);
        report.least_visible = Some(test.min_growth.max(NOISE_SAMPLES * interval as f64) as u64);
        let tree = CallTree::new(Stacks::new(history, test), skip);
        list_growth(&tree, options, &mut report);
        report.notes.extend(skip.and_then(|skip| tree.blame.unmatched_skip_note(skip)));
        doubt_a_jump(history, options, None, &mut report);
    }
    // The notes are about symbols, and matter only if a listed site has no source location.
    let mut listed =
        report.suspects.iter().map(|it| &it.site).chain(report.levelled_off.iter().map(|it| &it.site));
    if listed.any(GrowingSite::lacks_its_line) {
        report.notes.extend(history.stacks().notes.iter().map(|note| note.text.clone()));
    }
    if history.assumes_interval() {
        let interval = format_bytes(ASSUMED_INTERVAL);
        report.notes.push(format!("The sampling interval is not stated, so {interval} is assumed."));
    }
    report.conclude();
    report
}

/// Adds what memory is at now, which may be long after the latest snapshot.
pub(crate) fn add_pressure(
    history: &History,
    options: VerdictOptions,
    now: Pressure,
    report: &mut LeakReport,
) {
    doubt_a_jump(history, options, Some(now), report);
    report.add_time_to_limit(now);
}

fn list_growth(tree: &CallTree<'_>, options: VerdictOptions, report: &mut LeakReport) {
    let mut nodes = tree.judge();
    let Whole { parts, total_rate, notes, creep, doubt, hidden_by_swings } =
        whole::judge(&tree.stacks, &mut nodes);
    report.notes.extend(notes);
    report.total_rate = total_rate;
    report.least_visible = report.least_visible.max(Some(hidden_by_swings as u64));

    nodes.sort_by_key(|node| match node.trend {
        Trend::Leak(growth) | Trend::Rising(growth) => Reverse(growth.bytes as u64),
        Trend::LevelledOff { growth, .. } => Reverse(growth as u64),
        Trend::Neither => Reverse(0),
    });
    let growing = |growth_of: fn(Trend) -> Option<Growth>| {
        let nodes = nodes.iter().filter_map(|node| Some((node, growth_of(node.trend)?))).take(MAX_LISTED);
        let nodes = nodes.map(|(node, growth)| (tree.describe(node, growth.start, growth.bytes), growth));
        let parts = parts.iter().filter_map(|part| Some((part, growth_of(part.trend)?)));
        let mut all: Vec<_> =
            nodes.chain(parts.map(|(part, growth)| (part.describe(growth.bytes), growth))).collect();
        all.sort_by_key(|(site, _)| Reverse(site.growth));
        all.truncate(MAX_LISTED);
        all
    };
    let round = |number: f64| (number * 1e3).round() / 1e3;
    let ages: Vec<f64> = report.history.iter().map(|point| report.observed - point.at).collect();
    let suspect = |(site, growth): (GrowingSite, Growth)| Suspect {
        site,
        bytes_per_second: (options.unit == Unit::Seconds).then_some(round(growth.rate)),
        bytes_per_dump: (options.unit == Unit::Dumps).then_some(round(growth.rate)),
        margin: round(growth.margin),
        growing_for: round(ages[growth.start]),
        holders: None,
        undecided: None,
    };
    report.suspects = growing(Trend::leak).into_iter().map(suspect).collect();
    let is_from_the_start = |suspect: &Suspect| suspect.growing_for >= 0.75 * report.observed;
    if report.observed < SUSTAINED_SECONDS
        && options.unit == Unit::Seconds
        && report.suspects.first().is_some_and(is_from_the_start)
    {
        let note = "The history is only minutes long. A cache that is still filling looks the same, and will level off.";
        report.notes.push(note.to_owned());
    }
    // The pages of a vector fill evenly, and so are a leak long before its doublings are.
    let written = parts.iter().find(|it| it.part == Part::WRITTEN_PAGES).and_then(|it| it.trend.leak());
    report.notes.extend(written.and_then(|growth| name_largest_site(tree, &nodes, growth.bytes / 2.0)));
    let plateaus = nodes.iter().filter_map(|node| match node.trend {
        Trend::LevelledOff { growth, flat_for } => {
            Some(Plateau { site: tree.describe(node, 0, growth), flat_for: round(flat_for) })
        }
        _ => None,
    });
    report.levelled_off = plateaus.take(MAX_LISTED).collect();

    if report.suspects.is_empty()
        && let Some((site, growth)) = growing(Trend::growth).first()
    {
        let (age, needed) = (ages[growth.start], tree.stacks.test.min_duration(report.observed));
        let kind = if age < needed { "a burst" } else { "a cache that is filling, or a rise in load" };
        let (bytes, time) = (format_bytes(site.growth), options.unit.format(age));
        let cause = format!(
            "{} has gained {bytes} in the last {time}, which may be a leak or {kind}",
            short_name(&site.function)
        );
        let wait = if age < needed { needed - age } else { needed };
        report.withhold(Doubt { cause, wait: wait.max(options.spacing) });
    }
    if let Some(growth) = creep {
        let (bytes, time) = (format_bytes(growth.bytes as u64), options.unit.format(ages[growth.start]));
        let cause = format!("memory has gained {bytes} in the last {time}, too little to tell what for");
        report.withhold(Doubt { cause, wait: report.observed.max(options.spacing) });
    }
    if let Some(cause) = doubt {
        report.withhold(Doubt { cause, wait: report.observed.max(options.spacing) });
    }
}

fn name_largest_site(tree: &CallTree<'_>, nodes: &[Group], least_bytes: f64) -> Option<String> {
    let node = nodes.iter().max_by_key(|node| node.curve.bytes.last().map(|&bytes| bytes as u64))?;
    let site = Some(tree.describe(node, 0, 0.0)).filter(|site| site.bytes as f64 >= least_bytes)?;
    let place =
        site.location.as_deref().and_then(end_of_path).map(|it| format!(" at {it}")).unwrap_or_default();
    let (function, bytes) = (short_name(&site.function), format_bytes(site.bytes));
    Some(format!(
        "The blocks that are being filled may be those of {function}{place}, which holds the most: {bytes}."
    ))
}

/// A fast leak can reach the limit before there are points enough for a trend.
fn doubt_a_jump(history: &History, options: VerdictOptions, now: Option<Pressure>, report: &mut LeakReport) {
    let recent = (options.min_span / 2.0).max(if options.unit == Unit::Dumps { 1.0 } else { 0.0 });
    let settled = report
        .history
        .partition_point(|point| point.at < report.observed && point.at <= report.observed - recent);
    let (Some(latest), Some(snapshot), Some(before)) =
        (report.history.last(), history.snapshots().last(), report.history[..settled].last())
    else {
        return;
    };
    let size = |point: &HistoryPoint| if latest.used.is_some() { point.used.unwrap_or(0) } else { point.heap } as f64;
    let held = now.filter(|_| latest.used.is_some()).map_or(size(latest), |now| now.used as f64);
    let high = report.history[..settled].iter().map(size).fold(0.0, f64::max);
    let variance = sampling::byte_variance(
        0.0,
        if latest.used.is_some() { 0.0 } else { held + high },
        snapshot.interval,
    );
    let least = MIN_PART_GROWTH.max(JUMP * high).max(2.0 * sampling::margin(variance) as f64);
    // Near the limit, a rise need be no record: ten more like it would be the end.
    let is_near = now.is_some_and(|now| {
        let headroom = now.headroom().map_or(f64::INFINITY, |bytes| bytes as f64);
        headroom <= JUMP * held && held - size(before) >= (JUMP * headroom).max(MIB as f64)
    });
    if held - high >= least || is_near {
        let (bytes, time) =
            (format_bytes((held - size(before)) as u64), options.unit.format(report.observed - before.at));
        let cause = format!("memory has gained {bytes} in the last {time}, which may be a leak or a burst");
        report.withhold(Doubt { cause, wait: recent.max(options.spacing) });
    }
}

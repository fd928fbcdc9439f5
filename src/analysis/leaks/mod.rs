//! The leak verdict: which allocation sites in a history keep growing.
//!
//! The verdict is a pure function of the history and the options, so the service and the command agree. It is
//! `too-early` exactly when `wait` is set: the history is too short, or nothing leaks yet but some growth is
//! too recent to judge. Otherwise it is `leak` if there is a suspect, and `none` if not. A suspect's growth
//! is at least `MIN_GROWTH`, and is beyond sampling noise. Sites are found by the same blame rule as every
//! other view, and `[smaller stacks]` is never a suspect. Judging leaves the history as it was.

mod grouping;
mod leak_report;
mod series;
#[cfg(test)]
mod simulation;
mod trend;

use std::cmp::Reverse;

use self::grouping::{SiteFinder, SiteHistory};
pub(crate) use self::leak_report::{GrowingSite, HistoryPoint, LeakReport, Plateau, Suspect, Unit, Verdict};
pub(crate) use self::trend::MIN_POINTS;
use self::trend::Trend;
use super::history::History;
use crate::profile::{Pattern, Profile, short_name};
use crate::units::format_bytes;

/// A report lists at most this many suspects, and as many plateaus.
const MAX_LISTED: usize = 20;
/// In a long history, growth counts once it has lasted this many seconds.
const SUSTAINED_SECONDS: f64 = 600.0;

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
        recent_growth: None,
    };
    if report.wait.is_none() {
        let sustained = if options.unit == Unit::Seconds { SUSTAINED_SECONDS } else { f64::INFINITY };
        let min_duration = options.min_span.max(sustained.min(observed / 5.0));
        let finder = SiteFinder::new(history, min_duration, skip);
        list_sites(&finder, &mut report);
        report.notes.extend(skip.and_then(|skip| finder.blame.unmatched_skip_note(skip)));
        // Only a live history has a `min_span`, and only there does waiting help.
        if report.suspects.is_empty() && options.min_span > 0.0 && min_duration > options.min_span {
            wait_for_recent_growth(&finder.with_min_duration(options.min_span), min_duration, &mut report);
        }
    }
    // The notes are about symbols, and matter only if a listed site has no source location.
    let mut listed =
        report.suspects.iter().map(|it| &it.site).chain(report.levelled_off.iter().map(|it| &it.site));
    if listed.any(|site| site.location.is_none()) {
        report.notes.extend(history.stacks().notes.iter().map(|note| note.text.clone()));
    }
    report.conclude();
    report
}

/// Gives `too-early` instead of `none` if a long-running service has just begun to grow.
fn wait_for_recent_growth(finder: &SiteFinder<'_>, min_duration: f64, report: &mut LeakReport) {
    let growing = finder.sites().into_iter().filter_map(|site| match site.trend {
        Trend::Leak(growth) => Some((site.function, growth)),
        _ => None,
    });
    let Some((function, growth)) = growing.max_by_key(|(_, growth)| growth.bytes as u64) else { return };
    let age = report.observed - report.history[growth.start].at;
    let (bytes, time) = (format_bytes(growth.bytes as u64), report.unit.format(age));
    let function = short_name(&function);
    report.recent_growth =
        Some(format!("{function} has gained {bytes} in the last {time}, which may be a leak or a burst"));
    report.wait = Some((min_duration - age).max(30.0).ceil());
}

fn list_sites(finder: &SiteFinder<'_>, report: &mut LeakReport) {
    let mut sites = finder.sites();
    sites.sort_by_key(|site| match site.trend {
        Trend::Leak(growth) => Reverse(growth.bytes as u64),
        Trend::LevelledOff { growth, .. } => Reverse(growth as u64),
        Trend::Neither => Reverse(0),
    });
    let describe = |site: &SiteHistory, start: usize, growth: f64| {
        let source = finder.source(site, start);
        GrowingSite {
            function: site.function.to_string(),
            location: source.location,
            span: source.span,
            stack: source.frames.iter().map(|frame| frame.function.clone()).collect(),
            frames: source.frames,
            bytes: site.bytes.last().map_or(0, |bytes| *bytes as u64),
            growth: growth.min(site.bytes.last().copied().unwrap_or(0.0)) as u64,
            series: site.bytes.iter().map(|bytes| *bytes as u64).collect(),
        }
    };
    let round = |number: f64| (number * 1e3).round() / 1e3;
    for site in &sites {
        match site.trend {
            Trend::Leak(growth) if report.suspects.len() < MAX_LISTED => report.suspects.push(Suspect {
                site: describe(site, growth.start, growth.bytes),
                bytes_per_second: (report.unit == Unit::Seconds).then_some(round(growth.rate)),
                bytes_per_dump: (report.unit == Unit::Dumps).then_some(round(growth.rate)),
                margin: round(growth.margin),
                growing_for: round(report.observed - report.history[growth.start].at),
            }),
            Trend::LevelledOff { growth, flat_for } if report.levelled_off.len() < MAX_LISTED => {
                report
                    .levelled_off
                    .push(Plateau { site: describe(site, 0, growth), flat_for: round(flat_for) });
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::breakdown::Pressure;
    use crate::profile::{Frame, Label, Location, Period, SPAN_LABEL};

    const MIB: i64 = 1 << 20;
    const OPTIONS: VerdictOptions = VerdictOptions { unit: Unit::Seconds, min_span: 60.0, spacing: 10.0 };

    /// A snapshot every ten seconds.
    fn report(snapshots: i64, heap: impl Fn(i64) -> Profile) -> LeakReport {
        let mut history = History::default();
        for step in 0..snapshots {
            history.record(
                10.0 * step as f64,
                &Profile { period: Some(Period::bytes(512 << 10)), ..heap(step) },
                None,
            );
        }
        judge(&history, OPTIONS, None)
    }

    fn shop(step: i64) -> Profile {
        Profile::of_stacks(&[
            ("shop::main;shop::remember;malloc", step * 10 * MIB),
            ("shop::cache", step.min(2) * 90 * MIB),
        ])
    }

    #[test]
    fn a_short_history_says_how_long_to_wait() {
        assert_eq!(report(4, shop).summary, "Too early to tell from 4 snapshots over 30 s: wait 30 s.");
        assert_eq!(report(0, shop).verdict, Verdict::TooEarly);
    }

    #[test]
    fn the_leak_is_named_with_the_time_left_and_the_cache_is_listed_apart() {
        let mut report = report(13, shop);
        report.add_time_to_limit(Pressure { used: 300 << 20, limit: Some(512 << 20) });
        assert_eq!(
            report.summary,
            "shop::remember is leaking 1.0 MiB/s ± 13%. The 512.0 MiB limit is about 3 min 30 s away. \
             Judged from 13 snapshots over 2 min."
        );
        assert_eq!(report.suspects[0].site.stack, ["shop::remember", "shop::main"]);
        assert_eq!(
            (&*report.levelled_off[0].site.function, report.levelled_off[0].flat_for),
            ("shop::cache", 100.0)
        );
    }

    #[test]
    fn a_climb_that_began_minutes_ago_in_an_old_service_is_neither_convicted_nor_cleared() {
        let after = |steps: i64| {
            report(600 + steps + 1, |step| {
                Profile::of_stacks(&[("shop::import", (step - 600).max(0) * 20 * MIB)])
            })
        };
        let early = after(12);
        assert_eq!(early.verdict, Verdict::TooEarly);
        assert!(
            early.summary.contains("shop::import has gained 240.0 MiB in the last 2 min"),
            "{}",
            early.summary
        );
        assert_eq!(after(12 + early.wait.unwrap() as i64 / 10 + 3).verdict, Verdict::Leak);
    }

    #[test]
    fn a_function_that_leaks_through_many_callees_is_named() {
        let report = report(20, |step| {
            let stacks: Vec<String> =
                (0..step * 5).map(|kind| format!("shop::main;shop::decode;shop::kind_{kind}")).collect();
            Profile::of_stacks(&stacks.iter().map(|stack| (stack.as_str(), MIB / 2)).collect::<Vec<_>>())
        });
        assert_eq!(
            report.suspects.iter().map(|suspect| &suspect.site.function).collect::<Vec<_>>(),
            ["shop::decode"]
        );
    }

    #[test]
    fn a_swinging_buffer_does_not_hide_a_leak_through_the_same_function() {
        for (helper, suspect) in [("xmalloc", "keep"), ("grab", "grab")] {
            let report = report(30, |step| {
                let (leak, buffer) =
                    (format!("main;keep;{helper};malloc"), format!("main;flush;{helper};malloc"));
                Profile::of_stacks(&[(&leak, step * 4 * MIB), (&buffer, step * 7 % 11 * 60 * MIB)])
            });
            let [Suspect { site, .. }] = &report.suspects[..] else { panic!("{helper}: {}", report.summary) };
            assert_eq!(
                (&*site.function, site.bytes, &site.stack[..2]),
                (suspect, 116 * MIB as u64, &[helper, "keep"].map(String::from)[..])
            );
        }
    }

    #[test]
    fn nor_does_a_large_cache_that_filled_once() {
        let report = report(20, |step| {
            Profile::of_stacks(&[("keep;grab", step * 2 * MIB), ("warm_up;grab", step.min(1) * 4_000 * MIB)])
        });
        assert_eq!(report.suspects[0].site.stack, ["grab", "keep"]);
    }

    #[test]
    fn a_cache_whose_entries_move_to_another_caller_is_no_leak() {
        let report = report(30, |step| {
            Profile::of_stacks(&[("warm_up;load", (60 - step) * 4 * MIB), ("refresh;load", step * 4 * MIB)])
        });
        assert_eq!(report.verdict, Verdict::None);
    }

    #[test]
    fn the_allocators_frames_are_no_common_caller() {
        let report = report(20, |step| {
            let stacks: Vec<String> = (0..step * 5)
                .map(|kind| format!("serve;kind_{kind};_rjem_malloc;_rjem_je_prof_backtrace"))
                .collect();
            Profile::of_stacks(&stacks.iter().map(|stack| (stack.as_str(), MIB / 2)).collect::<Vec<_>>())
        });
        let site = &report.suspects[0].site;
        assert_eq!((&*site.function, site.frames.iter().position(|frame| frame.blamed)), ("serve", Some(1)));
    }

    #[test]
    fn async_functions_that_share_a_name_are_told_apart_by_line() {
        let report = report(20, |step| {
            let mut heap = Profile::of_stacks(&[]);
            for (line, bytes) in [(10, step * 10 * MIB), (17, 30 * MIB)] {
                let frame = Frame { file: "cart.rs".into(), line, ..Frame::named("cart::{async_fn#0}") };
                let source = heap.add_location(Location { frames: [frame].into(), ..Location::default() });
                heap.samples.add(&[source], &[], &[bytes]);
            }
            heap
        });
        let [Suspect { site, .. }] = &report.suspects[..] else { panic!("{}", report.summary) };
        assert_eq!((site.location.as_deref(), site.bytes), (Some("cart.rs:10"), 190 * MIB as u64));
    }

    #[test]
    fn tasks_that_leak_through_one_function_are_told_apart_by_span() {
        let report = report(20, |step| {
            let mut heap = Profile::of_stacks(&[("shop::store", MIB)]);
            let stack = heap.samples.get(0).stack.to_vec();
            for (span, bytes) in [("login", step * 3 * MIB), ("search", step * 8 * MIB), ("idle", 9 * MIB)] {
                heap.samples.add(&stack, &[Label::new(SPAN_LABEL, span)], &[bytes]);
            }
            heap
        });
        let spans: Vec<_> = report.suspects.iter().map(|suspect| suspect.site.span.as_deref()).collect();
        assert_eq!(spans, [Some("search"), Some("login")]);
    }
}

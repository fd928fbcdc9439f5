//! The verdict on histories that are written out by hand.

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
        early.summary.contains("shop::import has gained 220.0 MiB in the last 1 min 50 s"),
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

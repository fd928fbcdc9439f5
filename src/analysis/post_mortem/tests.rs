use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::*;
use crate::analysis::last_record::{MAX_RECORD_BYTES, Usage, UsedParts};
use crate::profile::Profile;
use crate::units::MIB;

/// A cache of 300 MiB and a leak, under a limit of 1,000. `used` is 100 more than the heap and the kernel's part.
fn moment(time: f64, leaked: u64, kernel: u64) -> (Moment, Usage) {
    let stacks = [("a;shop::cache", 100), ("b;shop::cache;malloc", 200), ("shop::keep", leaked)];
    let mut heap = Profile::of_stacks(&stacks.map(|(stack, mib)| (stack, (mib * MIB) as i64)));
    heap.time = Some(UNIX_EPOCH + Duration::from_secs_f64(time));
    let parts =
        UsedParts { this_process: (400 + leaked) * MIB, kernel: kernel * MIB, ..UsedParts::default() };
    heap.note(level_note(&describe_level(parts.total(), 1_000 * MIB)));
    (Moment::of(&heap, None), Usage { time, limit: Some(1_000 * MIB), parts })
}

fn verdict(time: f64, verdict: &str, mib_per_second: f64) -> Option<DatedVerdict> {
    let suspect = json!({
        "function": "shop::drip", "stack": [], "bytes": 2, "growth": 1, "series": [1, 2],
        "bytes_per_second": mib_per_second * MIB as f64, "margin": 0.1, "growing_for": 1.0,
    });
    let report = json!({
        "verdict": verdict, "summary": "", "unit": "seconds", "observed": 1.0, "seconds_to_limit": 9.0,
        "suspects": Vec::from_iter((verdict == "leak").then_some(suspect)), "levelled_off": [], "notes": [],
        "history": [{ "at": 0.0, "heap": 1 }, { "at": 1.0, "heap": 2 }],
    });
    Some(DatedVerdict { time, report: serde_json::from_value(report).unwrap() })
}

/// The first of `points` is the look ahead of time, and the rest are profiles.
fn after(points: &[(f64, u64, u64)], verdict: Option<DatedVerdict>) -> PostMortem {
    let (mut profiles, mut marks): (Vec<_>, Vec<_>) =
        points.iter().map(|it| moment(it.0, it.1, it.2)).unzip();
    let before = Some(profiles.remove(0).outline(marks.remove(0)));
    let record = LastRecord::read(&LastRecord { marks, before, verdict }.fit_and_write()).unwrap();
    examine(profiles, record)
}

/// Each with its mebibytes a second.
fn suspects(found: &PostMortem) -> Vec<(&str, u64)> {
    let rate = |suspect: &Suspect| suspect.bytes_per_second.unwrap() as u64 / MIB;
    assert_eq!(found.report.verdict == Verdict::Leak, !found.report.suspects.is_empty());
    assert!(found.report.verdict != Verdict::None && found.report.wait.is_none());
    found.report.suspects.iter().map(|suspect| (&*suspect.site.function, rate(suspect))).collect()
}

const SURGE: [(f64, u64, u64); 3] = [(100.0, 0, 0), (120.0, 300, 0), (120.25, 500, 0)];

#[test]
fn a_surge_outranks_an_earlier_none_and_a_slow_leak_and_the_quiet_before_it_is_not_in_its_rate() {
    assert_eq!(suspects(&after(&SURGE, verdict(100.0, "none", 0.0))), [("shop::keep", 800)]);
    let found = after(&SURGE, verdict(100.0, "leak", 0.1));
    assert!(suspects(&found) == [("shop::keep", 800)] && found.circumstances.contains("shop::drip"));
}

#[test]
fn a_process_that_was_near_its_limit_for_a_week_is_judged_by_its_last_seconds() {
    let points = [(600_000.0, 310, 0), (50.0, 300, 0), (600_010.0, 510, 0)];
    assert_eq!(suspects(&after(&points, None)), [("shop::keep", 20)]);
}

#[test]
fn one_profile_is_compared_with_the_last_look_before_it() {
    assert_eq!(suspects(&after(&SURGE[..2], verdict(100.0, "none", 0.0))), [("shop::keep", 15)]);
}

#[test]
fn a_verdict_that_accounts_for_the_climb_is_given_without_its_forecast() {
    let found = after(&[(100.0, 280, 0), (120.0, 300, 0), (320.0, 500, 0)], verdict(310.0, "leak", 1.0));
    assert!(suspects(&found) == [("shop::drip", 1)] && found.report.seconds_to_limit.is_none());
}

#[test]
fn a_process_that_settled_is_neither_accused_nor_cleared() {
    let found = after(&SURGE, verdict(900.0, "none", 0.0));
    assert!(suspects(&found).is_empty() && found.report.summary.contains("shop::keep grew by 200.0 MiB"));
}

#[test]
fn sockets_are_blamed_and_not_the_largest_site_or_a_small_change() {
    let found = after(&[(100.0, 10, 200), (110.0, 10, 300), (130.0, 14, 500)], None);
    assert!(
        suspects(&found) == [("[kernel memory]", 10)]
            && found.report.suspects[0].site.caveat().unwrap().contains("sockets")
    );

    let profiles = vec![moment(110.0, 10, 300).0, moment(130.0, 14, 500).0];
    let unrecorded = examine(profiles, LastRecord::default());
    assert!(
        suspects(&unrecorded).is_empty()
            && unrecorded.report.summary.starts_with("No growth in the live heap")
    );
}

#[test]
fn what_heaplens_itself_may_have_taken_neither_hides_nor_outranks_a_leak() {
    let ranked = |leaked: u64, outside: u64| {
        let (profiles, mut marks): (_, Vec<_>) =
            [moment(100.0, 100, 0), moment(101.0, 100 + leaked, 0)].into_iter().unzip();
        marks[1].parts.this_process += outside * MIB;
        let found = examine(profiles, LastRecord { marks, ..LastRecord::default() });
        suspects(&found).into_iter().map(|(name, rate)| format!("{name} {rate}")).collect::<Vec<_>>()
    };
    assert_eq!(ranked(11, 13), ["shop::keep 11", "[memory outside the live heap] 13"]);
    assert_eq!(ranked(40, 60), ["[memory outside the live heap] 60", "shop::keep 40"]);
}

#[test]
fn profiles_of_an_earlier_climb_are_left_out() {
    let points = [(195.0, 100, 0), (50.0, 550, 0), (200.0, 300, 0), (202.0, 400, 0)];
    let found = after(&points, None);
    assert_eq!((suspects(&found), found.report.history.len()), (vec![("shop::keep", 50)], 2));
}

#[test]
fn a_profile_that_never_got_its_names_is_not_compared_by_site() {
    let examined = |points: &[(f64, u64)]| {
        let mut profiles: Vec<Moment> =
            points.iter().map(|&(time, leaked)| moment(time, leaked, 0).0).collect();
        profiles.last_mut().unwrap().lacks_names = true;
        examine(profiles, LastRecord::default())
    };
    assert_eq!(suspects(&examined(&[(1.0, 300), (2.0, 400)])), [("[the heap]", 100)]);
    assert_eq!(suspects(&examined(&[(1.0, 300), (2.0, 400), (2.5, 500)])), [("shop::keep", 100)]);
}

#[test]
fn the_top_site_is_summed_over_its_stacks() {
    let top = moment(0.0, 250, 0).0.describe_top_site();
    assert_eq!(top, "the top site is shop::cache, with 300.0 MiB of 550.0 MiB of live heap");
}

#[test]
fn a_record_that_is_too_large_keeps_its_first_suspects() {
    let mut verdict = verdict(1.0, "leak", 1.0);
    let suspects = &mut verdict.as_mut().unwrap().report.suspects;
    suspects[0].site.stack = vec!["f".repeat(500); 100];
    *suspects = vec![suspects[0].clone(); 20];
    let bytes = LastRecord { verdict, ..LastRecord::default() }.fit_and_write();
    let kept = LastRecord::read(&bytes).unwrap().verdict.unwrap().report.suspects.len();
    assert!(bytes.len() as u64 <= MAX_RECORD_BYTES && kept == 5, "{kept}");
}

#[test]
fn a_block_that_was_only_filled_in_the_last_climb_is_found_further_back() {
    let mut moments = [moment(0.0, 100, 0).0, moment(60.0, 500, 0).0, moment(60.5, 500, 0).0];
    moments[1].used = moments[0].used;
    assert_eq!(suspects(&examine(moments.into(), LastRecord::default())), [("shop::keep", 6)]);
}

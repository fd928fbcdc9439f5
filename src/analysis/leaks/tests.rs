//! The verdict on histories that are written out by hand.

use super::*;
use crate::analysis::history::MemoryParts;
use crate::profile::{Frame, Label, Location, Metric, Period, SPAN_LABEL};

const MIB: i64 = 1 << 20;
const OPTIONS: VerdictOptions = VerdictOptions { unit: Unit::Seconds, min_span: 60.0, spacing: 10.0 };
const DUMPS: VerdictOptions = VerdictOptions { unit: Unit::Dumps, min_span: 0.0, spacing: 1.0 };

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
fn nobody_is_told_to_wait_for_a_process_that_has_ended() {
    let mut report = report(4, shop);
    report.conclude_for_good();
    assert_eq!(report.summary, "Too early to tell from 4 snapshots over 30 s.");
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
fn nor_is_one_that_is_refreshed_from_the_start_while_it_fills() {
    let report = report(24, |step| {
        let (full, refreshed) = (step.min(6) * 80 * MIB, step * 4 * MIB);
        Profile::of_stacks(&[("warm_up;load", full - refreshed), ("refresh;load", refreshed)])
    });
    assert_eq!(report.verdict, Verdict::None, "{}", report.summary);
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

/// Exact values in units of 8 MiB, one a dump.
fn of_dumps(values: &[i64]) -> LeakReport {
    let mut history = History::default();
    for (index, value) in values.iter().enumerate() {
        let heap = Profile::of_stacks(&[("shop::keep", value * 8 * MIB)]);
        history.record(index as f64, &Profile { period: Some(Period::bytes(1)), ..heap }, None);
    }
    judge(&history, DUMPS, None)
}

#[test]
fn a_few_dumps_can_show_a_leak_however_much_was_there_before() {
    for values in [
        &[1, 2, 3, 4, 5][..],
        &[1, 2, 4, 8, 16],
        &[1, 2, 4, 4, 8, 8, 8, 8],
        &[0, 0, 2, 2, 4, 4, 6, 6],
        &[100, 101, 102, 103, 104, 105],
        &[0, 10, 20, 30, 34, 38, 42, 46, 50, 54],
    ] {
        assert_eq!(of_dumps(values).verdict, Verdict::Leak, "{values:?}");
    }
}

#[test]
fn a_few_dumps_can_show_a_plateau() {
    for values in
        [&[0, 9, 9, 9, 9][..], &[1, 2, 3, 4, 4], &[0, 40, 60, 70, 73, 74], &[1, 2, 4, 4, 8, 8, 8, 8, 8, 8, 8]]
    {
        let report = of_dumps(values);
        assert_eq!((report.verdict, report.levelled_off.len()), (Verdict::None, 1), "{values:?}");
    }
}

#[test]
fn teeth_are_no_leak_and_a_jump_at_the_last_moment_is_not_cleared() {
    assert_eq!(of_dumps(&[1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 5]).verdict, Verdict::None);
    assert_eq!(of_dumps(&[5, 4, 3, 2, 1]).verdict, Verdict::None);
    assert_eq!(of_dumps(&[1, 1, 1, 1, 1, 1, 90]).verdict, Verdict::TooEarly);
}

#[test]
fn the_rate_leaves_out_what_came_before_the_leak() {
    for values in [[0, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19], [3, 3, 3, 3, 3, 3, 4, 5, 6, 7, 8, 9]] {
        let report = of_dumps(&values);
        let [suspect] = &report.suspects[..] else { panic!("{values:?}: {}", report.summary) };
        assert_eq!(suspect.format_rate(), "8.0 MiB/dump ± 0%", "{values:?}");
    }
}

/// What sampling every 512 KiB makes of so many small blocks.
fn sampled(random: &mut fastrand::Rng, mebibytes: f64) -> i64 {
    let gaps = std::iter::repeat_with(|| -(1.0 - random.f64()).ln() / 2.0);
    let positions = gaps.scan(0.0, |position, gap| Some(*position + gap).inspect(|next| *position = *next));
    positions.take_while(|position| *position < mebibytes).count() as i64 * MIB / 2
}

#[test]
fn a_flat_heap_in_six_files_that_state_no_interval_is_not_taken_for_exact() {
    let names: Vec<String> = (0..60).map(|index| format!("main;site_{index}")).collect();
    let alarms = (0..100).filter(|&seed| {
        let (mut random, mut history) = (fastrand::Rng::with_seed(seed), History::default());
        for dump in 0..6 {
            let sizes =
                names.iter().zip(1..).map(|(name, size)| (&**name, sampled(&mut random, size.into())));
            history.record(dump.into(), &Profile::of_stacks(&sizes.collect::<Vec<_>>()), None);
        }
        let report = judge(&history, DUMPS, None);
        assert_eq!(report.notes, ["The sampling interval is not stated, so 512.0 KiB is assumed."]);
        report.verdict == Verdict::Leak
    });
    assert!(alarms.count() <= 1);
}

#[test]
fn a_gibibyte_that_eight_functions_leak_in_turn_is_found_at_their_caller() {
    let names: Vec<String> =
        (0..8).map(|index| format!("shop::main;shop::import;shop::stage_{index}")).collect();
    let report = report(65, |step| {
        let stages =
            names.iter().zip(0..).map(|(name, nth)| (&**name, (step - 8 * nth).clamp(0, 8) * 16 * MIB));
        Profile::of_stacks(&stages.chain([("shop::main;shop::cache", 300 * MIB)]).collect::<Vec<_>>())
    });
    let [Suspect { site, .. }] = &report.suspects[..] else { panic!("{}", report.summary) };
    assert_eq!((&*site.function, site.bytes), ("shop::import", 1 << 30));
}

#[test]
fn a_slow_leak_on_a_line_with_healthy_data_stays_a_leak_once_it_is_called() {
    for seed in 0..5 {
        let (mut random, mut history) = (fastrand::Rng::with_seed(seed), History::default());
        let (mut leaked, mut verdicts) = (0, Vec::new());
        for step in 0..80 {
            let heap = Profile::of_stacks(&[("shop::parse", leaked + sampled(&mut random, 7.0))]);
            history.record(5.0 * f64::from(step), &heap, None);
            verdicts.push(judge(&history, OPTIONS, None).verdict);
            leaked += sampled(&mut random, 5.0 * 0.3);
        }
        let called = verdicts.iter().position(|verdict| *verdict == Verdict::Leak).unwrap();
        assert!(called < 40 && verdicts[called..].iter().all(|it| *it == Verdict::Leak), "{verdicts:?}");
    }
}

/// A heap of 20 MiB under a limit of 1,000, and the mebibytes outside it at each snapshot.
fn with_outside(snapshots: u32, outside: impl Fn(u32) -> u64) -> LeakReport {
    let (mut history, mut used) = (History::default(), 0);
    for step in 0..snapshots {
        let (heap, outside) = (20 << 20, outside(step) << 20);
        used = heap + outside;
        history.record(10.0 * f64::from(step), &Profile::of_stacks(&[("shop::cache", 20 * MIB)]), Some(used));
        let headroom = Some((1_000 << 20) - used);
        history.record_parts(MemoryParts {
            allocated: heap,
            live_heap: heap,
            outside,
            headroom,
            ..Default::default()
        });
    }
    let mut report = judge(&history, OPTIONS, None);
    add_pressure(&history, OPTIONS, Pressure { used, limit: Some(1_000 << 20) }, &mut report);
    report
}

#[test]
fn a_small_climb_is_not_cleared_in_a_process_that_was_running_before() {
    let summary =
        |kibibytes_a_step: u64| attached(|_| 0, |step| (20 << 10) + step * kibibytes_a_step).summary;
    assert!(summary(400).starts_with("Too early to tell from 13 snapshots over 2 min: memory has gained 4."));
    assert_eq!(
        summary(0),
        "No leak in 13 snapshots over 2 min: nothing keeps growing beyond noise. \
         A leak of less than 10.0 MiB in that time may not show."
    );
}

/// Thirteen snapshots of a process that was running before, whose anonymous memory is exact and whose heap is sampled.
fn attached(heap: impl Fn(u64) -> u64, anonymous: impl Fn(u64) -> u64) -> LeakReport {
    let mut history = History::default();
    for step in 0..13 {
        let (heap, anonymous) = (heap(step) << 10, anonymous(step) << 10);
        let profile = Profile::of_stacks(&[("shop::keep", heap as i64)]);
        history.record(
            10.0 * step as f64,
            &Profile { period: Some(Period::bytes(512 << 10)), ..profile },
            Some(anonymous),
        );
        history.record_parts(MemoryParts {
            allocated: heap,
            live_heap: heap,
            outside: anonymous - heap,
            began_late: true,
            is_estimate: true,
            ..Default::default()
        });
    }
    judge(&history, OPTIONS, None)
}

#[test]
fn a_site_that_keeps_all_its_new_blocks_is_not_cleared_while_rss_is_flat() {
    let flat = |_| 60 << 10;
    let small_blocks = attached(|step| step / 2 * 512, flat);
    assert!(
        small_blocks.summary.contains("shop::keep has gained 3.0 MiB in the last 2 min"),
        "{}",
        small_blocks.summary
    );
    let rare_block = attached(|step| if step < 7 { 0 } else { 30 << 10 }, flat);
    assert_eq!((rare_block.verdict, rare_block.levelled_off.len()), (Verdict::TooEarly, 0));

    let filled_at_once = attached(|step| step.min(2) * 2048, flat);
    let churn = attached(|step| step % 5 * 512, flat);
    let in_passing = attached(|step| step / 12 * 2048, flat);
    assert_eq!([filled_at_once, churn, in_passing].map(|report| report.verdict), [Verdict::None; 3]);
}

#[test]
fn a_leak_beneath_a_worker_that_comes_and_goes_is_not_cleared_by_a_brief_look() {
    for period in 3..=6 {
        for phase in 0..period {
            let worker = |step: u64| if (step + phase) % period < period.div_ceil(2) { 30 << 10 } else { 0 };
            let leaking = attached(|_| 0, |step| 8_000 + worker(step) + step * 1_400);
            assert_ne!(leaking.verdict, Verdict::None, "{period} {phase}: {}", leaking.summary);
        }
    }
    let healthy = attached(|_| 0, |step| 8_000 + (step + 1) % 2 * (30 << 10));
    assert!(
        healthy.summary.ends_with("less than 60.0 MiB in that time may not show."),
        "{}",
        healthy.summary
    );
}

#[test]
fn a_leak_is_not_cleared_by_one_release_beside_it() {
    for end in 1..13 {
        let held = |step: u64| if step < end { 60 << 10 } else { 0 };
        let leaking = attached(|_| 0, |step| 8_000 + held(step) + step * 4_000);
        assert_ne!(leaking.verdict, Verdict::None, "{end}: {}", leaking.summary);
        assert_eq!(attached(|_| 0, |step| 8_000 + held(step)).verdict, Verdict::None, "{end}");
    }
}

#[test]
fn growth_outside_the_samples_of_a_running_process_may_be_in_older_blocks() {
    let report = attached(|_| 0, |step| 8_000 + step * 4_000);
    assert!(report.notes.concat().contains("blocks from before the samples began"), "{:?}", report.notes);
}

#[test]
fn pages_that_are_being_filled_come_with_the_site_that_holds_most() {
    let mut history = History::default();
    for step in 0..20 {
        let heap = Profile::of_stacks(&[("shop::log", 500 * MIB), ("shop::config", 20 * MIB)]);
        let parts = MemoryParts { allocated: 520 << 20, live_heap: step * (10 << 20), ..Default::default() };
        history.record(10.0 * step as f64, &heap, Some(parts.resident()));
        history.record_parts(parts);
    }
    let report = judge(&history, OPTIONS, None);
    assert!(report.summary.starts_with("The growth is in written pages"), "{}", report.summary);
    assert!(report.notes.concat().contains("those of shop::log, which holds the most: 500.0 MiB"));
}

#[test]
fn a_block_that_is_sampled_by_chance_does_not_move_a_leak_into_the_heap() {
    let report = attached(|step| if step < 10 { 0 } else { 2_400 }, |step| 8_000 + step * 800);
    assert!(
        report.summary.starts_with("The growth is in memory outside the allocator"),
        "{}",
        report.summary
    );
}

#[test]
fn growth_that_no_site_explains_is_blamed_on_its_part() {
    assert_eq!(
        with_outside(48, |step| u64::from(step) * 20).summary,
        "The growth is in memory outside the allocator: 2.0 MiB/s ± 0%. The 1000.0 MiB limit is about 20 s away. \
         Judged from 48 snapshots over 7 min 50 s."
    );
    // Load could explain so small a share, but it would kill all the same.
    assert_eq!(with_outside(20, |step| 840 + u64::from(step) * 6).verdict, Verdict::Leak);
}

#[test]
fn near_the_limit_a_rise_is_not_cleared_even_if_memory_was_as_high_before() {
    let after_a_spike = |last| with_outside(60, |step| if step == 9 || step == 59 { last } else { 500 });
    assert_eq!((after_a_spike(940).verdict, after_a_spike(700).verdict), (Verdict::TooEarly, Verdict::None));
    assert!(with_outside(60, |_| 940).summary.ends_with("But memory is at 96% of the 1000.0 MiB limit."));
}

#[test]
fn any_history_gets_a_verdict_whose_numbers_are_numbers() {
    for seed in 0..300 {
        let (mut random, mut history) = (fastrand::Rng::with_seed(seed), History::default());
        let (mut time, mut held, scale) = (0.0, [0_i64; 3], random.u32(10..50));
        for _ in 0..random.usize(..30) {
            held = held.map(|bytes| {
                (bytes + (random.i64(-20..100) << scale)).max(0) * i64::from(random.u8(..20) > 0)
            });
            let heap = Profile::of_stacks(&[("main;a", held[0]), ("main;b;c", held[1]), ("", held[2] / 2)]);
            history.record(time, &heap, random.bool().then_some(held[2] as u64));
            if seed % 2 == 0 && random.bool() {
                let [allocated, live_heap, outside] = held.map(|bytes| bytes as u64);
                history.record_parts(MemoryParts { allocated, live_heap, outside, ..Default::default() });
            }
            time += 10_f64.powi(random.i32(-3..5));
        }
        let report = judge(&history, if seed % 3 == 0 { DUMPS } else { OPTIONS }, None);
        assert_eq!(report.verdict == Verdict::Leak, !report.suspects.is_empty());
        for Suspect { bytes_per_second, bytes_per_dump, margin, .. } in report.suspects {
            let rate = bytes_per_second.or(bytes_per_dump).unwrap();
            assert!(rate.is_normal() && rate > 0.0 && margin.is_finite(), "{seed}: {}", report.summary);
        }
    }
}

/// The verdict at each snapshot from the first minute on. `site` gives the sampled mebibytes of the stack, and
/// those that the allocator counts.
fn verdicts(times: &[u32], site: impl Fn(usize) -> (&'static str, u64, u64)) -> Vec<Verdict> {
    let (mut history, mut verdicts) = (History::default(), Vec::new());
    for (index, &time) in times.iter().enumerate() {
        let (stack, sampled, counted) = site(index);
        let (heap, allocated) = (Profile::of_stacks(&[(stack, sampled as i64 * MIB)]), counted << 20);
        history.record(time.into(), &heap, Some(allocated));
        history.record_parts(MemoryParts { allocated, live_heap: allocated, ..Default::default() });
        verdicts.extend((time >= 60).then(|| judge(&history, OPTIONS, None).verdict));
    }
    verdicts
}

fn every_five_seconds(count: u32) -> Vec<u32> {
    (0..count).map(|index| 5 * index).collect()
}

#[test]
fn a_leak_that_slows_to_a_tenth_is_never_cleared() {
    let held = |index: usize| (20 * index.min(6) + 2 * index.saturating_sub(6)) as u64;
    let verdicts = verdicts(&every_five_seconds(60), |index| ("shop::keep", held(index), held(index)));
    assert!(!verdicts.contains(&Verdict::None) && verdicts.ends_with(&[Verdict::Leak]), "{verdicts:?}");
}

#[test]
fn a_full_cache_whose_samples_drift_upwards_is_cleared_by_the_allocators_count() {
    let sampled = [12, 17, 24, 37, 44, 51, 54, 51, 54, 56, 52, 55, 56, 60, 57, 60, 64, 61];
    let counted = |index: usize| (10 * index as u64 + 5).min(58);
    let verdicts = verdicts(&every_five_seconds(18), |index| ("shop::cache", sampled[index], counted(index)));
    assert_eq!(verdicts[2..], [Verdict::None; 4]);
}

#[test]
fn a_cache_that_filled_during_a_gap_between_snapshots_is_no_leak() {
    let held = [0, 80, 160, 240, 320, 490, 490, 490];
    let verdicts =
        verdicts(&[0, 5, 10, 15, 20, 95, 175, 180], |index| ("shop::cache", held[index], held[index]));
    assert!(!verdicts.contains(&Verdict::Leak), "{verdicts:?}");
}

#[test]
fn a_table_stays_a_leak_between_its_doublings() {
    let times = [0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 71, 82, 89, 96, 104, 114];
    let verdicts = verdicts(&times, |index| {
        let doublings = [1, 3, 6, 13].iter().filter(|&&at| at <= index).count();
        let stack =
            ["shop::handle;shop::add", "shop::handle;shop::put", "shop::handle;shop::set"][doublings % 3];
        (stack, 8 << doublings, 8 << doublings)
    });
    assert!(verdicts[0] != Verdict::None && verdicts[1..] == [Verdict::Leak; 6], "{verdicts:?}");
}

#[test]
fn a_table_that_a_snapshot_finds_in_both_its_blocks_is_still_a_leak() {
    const DOUBLINGS: [i64; 5] = [1, 3, 7, 14, 28];
    let inserters = ["shop::handle;shop::add", "shop::handle;shop::put", "shop::handle;shop::set"];
    // Each bit of `seen` is a doubling whose old block lasts for `snapshots`.
    for (seen, snapshots) in (0..1 << DOUBLINGS.len()).flat_map(|seen| [(seen, 1), (seen, 2)]) {
        let report = report(42, |step| {
            let count = DOUBLINGS.iter().filter(|&&at| at <= step).count();
            let is_moving =
                count > 0 && seen >> (count - 1) & 1 == 1 && step < DOUBLINGS[count - 1] + snapshots;
            let blocks =
                (count - usize::from(is_moving)..=count).map(|nth| (inserters[nth % 3], (2 * MIB) << nth));
            Profile::of_stacks(&Vec::from_iter(blocks))
        });
        let suspects = Vec::from_iter(report.suspects.iter().map(|it| &it.site.function));
        assert_eq!(suspects, ["shop::handle"], "{seen:b}, {snapshots}: {}", report.summary);
    }
}

/// The inserter that has the table is flat meanwhile, which must not clear its caller.
#[test]
fn a_table_is_not_cleared_between_doublings_that_are_minutes_apart() {
    let times = Vec::from_iter((0..60).step_by(5).chain((60..1_700).step_by(30)));
    for owners in [[0, 1, 2, 0, 1, 2, 0], [0, 1, 1, 2, 0, 0, 1], [0, 1, 0, 2, 2, 1, 1], [1, 0, 2, 2, 2, 2, 2]]
    {
        let verdicts = verdicts(&times, |index| {
            let doublings = (0..6).filter(|nth| 28 << nth <= times[index]).count();
            let stack = ["shop::handle;shop::add", "shop::handle;shop::put", "shop::handle;shop::set"];
            (stack[owners[doublings]], 8 << doublings, 8 << doublings)
        });
        assert_eq!(verdicts[10..], vec![Verdict::Leak; verdicts.len() - 10], "{owners:?}");
    }
}

#[test]
fn a_full_cache_is_no_leak_however_the_runtime_shares_out_its_tasks() {
    // The two rare ways into the task gain by fits and starts, at the cost of the usual one.
    let stolen = [0, 1, 3, 5, 7, 14, 7, 14, 14, 14, 17, 23, 27, 27, 27, 27, 29, 18, 13, 13, 17, 18, 23, 27];
    let woken = [0, 1, 3, 6, 6, 14, 14, 14, 11, 15, 16, 24, 27, 24, 27, 27, 29, 29, 29, 29, 29, 29, 29, 29];
    let report = report(24, |step| {
        let [stolen, woken] = [stolen, woken].map(|bytes| bytes[step as usize] * 2 * MIB);
        let full = (step.min(6) * 160 + step % 3 * 8) * MIB;
        Profile::of_stacks(&[
            ("tokio::runtime::next_task;shop::browse;shop::load", full - stolen - woken),
            ("tokio::runtime::steal_work;shop::browse;shop::load", stolen),
            ("tokio::runtime::lifo_slot;shop::browse;shop::load", woken),
        ])
    });
    assert_eq!(report.verdict, Verdict::None, "{}", report.summary);
}

#[test]
fn a_heap_that_drains_into_fragmentation_is_no_leak_unless_memory_grows() {
    let verdict = |gain: u64| {
        let mut history = History::default();
        for step in 0..40 {
            let (live_heap, fragmentation) = ((200 - 2 * step) << 20, ((2 + gain) * step) << 20);
            let heap = Profile::of_stacks(&[("shop::cache", live_heap as i64)]);
            history.record(10.0 * step as f64, &heap, Some(live_heap + fragmentation));
            history.record_parts(MemoryParts {
                allocated: live_heap,
                live_heap,
                fragmentation,
                ..Default::default()
            });
        }
        judge(&history, OPTIONS, None).verdict
    };
    assert_eq!([0, 4].map(verdict), [Verdict::TooEarly, Verdict::Leak]);
}

/// The shape is that of a redis whose keys expire while its load varies.
#[test]
fn keys_that_come_and_go_with_the_load_are_no_leak() {
    let held = [
        0, 1, 2, 3, 4, 4, 5, 5, 6, 7, 7, 7, 7, 7, 8, 9, 11, 12, 14, 18, 20, 24, 33, 38, 40, 33, 26, 19, 14,
        7, 4, 7, 11, 20, 28, 34, 39, 40, 36, 31, 25, 20, 20, 22, 23, 24, 21, 22, 29, 33, 37, 35, 28, 37, 38,
        38, 47, 46, 48, 52, 45, 33,
    ];
    for snapshots in 40..=held.len() as i64 {
        let report =
            report(snapshots, |step| Profile::of_stacks(&[("shop::set", held[step as usize] * 4 * MIB)]));
        assert_ne!(report.verdict, Verdict::Leak, "{}", report.summary);
    }
}

#[test]
fn a_leak_that_has_stopped_does_not_pass_to_its_caller() {
    let churn = [4, 12, 18, 9, 2, 7, 16, 20, 11, 3, 6];
    for snapshots in 72..90 {
        let report = report(snapshots, |step| {
            Profile::of_stacks(&[
                ("shop::serve;shop::subscribe", step.min(55) * 3 * MIB),
                ("shop::serve;shop::parse", churn[step as usize % churn.len()] * MIB),
            ])
        });
        assert!(report.suspects.iter().all(|it| it.site.function != "shop::serve"), "{}", report.summary);
    }
}

#[test]
fn a_list_that_grows_by_eighths_has_not_levelled_off_and_is_a_leak_before_it_doubles() {
    let list = |step: i64| {
        let needed = (100 + 2 * step) * MIB;
        let capacity = 1.125_f64.powf((needed as f64).log(1.125).ceil());
        let mut heap = Profile::new(vec![Metric::new("inuse_objects", "count"), Metric::inuse_space()]);
        let resize = heap.add_location(Location::named("list_resize"));
        heap.samples.add(&[resize], &[], &[1, capacity as i64]);
        heap
    };
    for snapshots in 8..70 {
        let report = report(snapshots, list);
        assert!(report.levelled_off.is_empty(), "{snapshots}");
        assert!(snapshots < 45 || report.verdict == Verdict::Leak, "{snapshots}: {}", report.summary);
    }
}

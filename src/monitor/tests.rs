//! The background jobs, driven tick by tick on a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use super::history_job::HistoryJob;
use super::history_thread::HistoryThread;
use super::job::{Health, Job};
use super::keeper::Keeper;
use super::limit_job::LimitJob;
use super::{BriefVerdict, DumpDir, Monitor, Profiler, Settings};
use crate::analysis::leaks::Verdict;
use crate::clock::Clock;
use crate::error::Error;
use crate::target::fake::FakeTarget;
use crate::target::{Scope, Target};
use crate::units::MIB;

fn default_history(profiler: Arc<Profiler>) -> (HistoryJob, Arc<Duration>) {
    let history = HistoryJob::new(profiler);
    let interval = history.interval.give(Duration::from_secs(30));
    (history, interval)
}

fn watched() -> (Arc<FakeTarget>, Arc<Profiler>) {
    let target = FakeTarget::new();
    (target.clone(), Arc::new(Profiler::new(target.clone(), target.clock.clone())))
}

/// Ticks as the job's thread would. Before each tick, `change` gets the seconds since this call.
fn run_for(seconds: u64, job: &impl Job, target: &FakeTarget, mut change: impl FnMut(f64)) {
    let (started, span) = (target.clock.now(), Duration::from_secs(seconds));
    loop {
        change(target.clock.since(started).as_secs_f64());
        let wait = job.tick().max(Duration::from_millis(1));
        match span.saturating_sub(target.clock.since(started)) {
            Duration::ZERO => return,
            left => target.clock.advance(wait.min(left)),
        }
    }
}

/// A cache of 48 MiB, and a leak that holds `leaked_mib`.
fn set_heap(target: &FakeTarget, leaked_mib: f64) {
    target.state().heap =
        vec![("main;shop::cache", 48 << 20), ("main;shop::keep", (leaked_mib * MIB as f64) as i64)];
}

#[test]
fn at_default_settings_a_steady_leak_is_called_after_one_minute_and_stays_called() {
    let (target, profiler) = watched();
    let (history, _interval) = default_history(profiler);
    run_for(59, &history, &target, |seconds| set_heap(&target, seconds));
    assert_eq!(history.leaks(None).unwrap().verdict, Verdict::TooEarly);
    for minute in 0..30 {
        let (before, seconds) = if minute == 0 { (59.0, 1) } else { (60.0 * f64::from(minute), 60) };
        run_for(seconds, &history, &target, |seconds| set_heap(&target, before + seconds));
        let report = history.leaks(None).unwrap();
        let [suspect] = &report.suspects[..] else { panic!("minute {minute}: {}", report.summary) };
        let rate = suspect.bytes_per_second.unwrap() / MIB as f64;
        assert!(suspect.site.function == "shop::keep" && (0.99..1.01).contains(&rate), "{}", report.summary);
    }
}

#[test]
fn a_target_that_does_not_follow_its_peak_gives_earlier_heaps_and_its_highest_snapshot() {
    let (target, profiler) = watched();
    let (history, _interval) = default_history(profiler.clone());
    run_for(1_200, &history, &target, |seconds| set_heap(&target, 300.0 - (seconds - 900.0).abs() / 3.0));
    for (at, mebibytes, words) in
        [("10m", 243..=253, "This is the heap "), ("peak", 343..=348, "highest snapshot")]
    {
        let heap = profiler.heap_at(super::At::parse(at).unwrap(), Ok(&history)).unwrap();
        assert!(mebibytes.contains(&(heap.total(1) >> 20)), "{at}: {}", heap.total(1));
        assert!(heap.notes[0].contains(words) && !heap.notes[0].contains(", not "), "{:?}", heap.notes);
    }
}

#[test]
fn growth_reaches_back_as_far_as_it_is_asked_to() {
    let (target, profiler) = watched();
    let (history, _interval) = default_history(profiler);
    run_for(1_200, &history, &target, |seconds| set_heap(&target, seconds));
    let growth = history.growth(Duration::from_secs(600)).unwrap();
    let seconds = growth.duration.unwrap().as_secs_f64();
    assert!((585.0..=615.0).contains(&seconds) && growth.notes.is_empty(), "{growth:?}");
    assert!((growth.total(1) as f64 / MIB as f64 - seconds).abs() < 0.01);
}

#[test]
fn the_history_starts_afresh_after_an_exec_and_after_the_samples_are_cleared() {
    let (target, profiler) = watched();
    let (history, _interval) = default_history(profiler.clone());
    let observed_after = |seconds| {
        run_for(seconds, &history, &target, |_| set_heap(&target, 1.0));
        history.leaks(None).unwrap().observed
    };
    assert_eq!(observed_after(60), 60.0);
    target.state().execs += 1;
    assert_eq!(observed_after(20), 20.0);

    profiler.stop_sampling().unwrap();
    assert_eq!(observed_after(120), 20.0);
    let notes = history.leaks(None).unwrap().notes;
    assert!(notes[0].starts_with("The history ended 2 min ago"), "{notes:?}");
    profiler.start_sampling(None).unwrap();
    assert_eq!(observed_after(10), 10.0);

    observed_after(120);
    assert_eq!(history.leaks(None).unwrap().verdict, Verdict::None);
    profiler.stop_sampling().unwrap();
    assert_eq!(history.leaks(None).unwrap().verdict, Verdict::TooEarly, "nobody is looking any more");
}

#[test]
fn a_stopped_heap_is_kept_with_its_age_but_not_for_the_next_program() {
    let (target, profiler) = watched();
    set_heap(&target, 2.0);
    let before = profiler.unnamed_heap(Scope::Live).unwrap().identity;
    profiler.stop_sampling().unwrap();
    target.state().heap.clear();
    target.clock.advance(Duration::from_secs(600));
    let kept = profiler.unnamed_heap(Scope::Live).unwrap();
    assert!(kept.total(1) == 50 << 20 && kept.notes[0].starts_with("Sampling was stopped 10 min ago"));
    assert!(kept.identity == before && profiler.identity().ok() != before);
    target.state().execs += 1;
    assert!(profiler.unnamed_heap(Scope::Live).is_err());
}

#[test]
fn costly_snapshots_become_rare_and_the_self_check_says_so() {
    let (target, profiler) = watched();
    let (history, _interval) = default_history(profiler);
    run_for(600, &history, &target, |_| {});
    assert!(history.finding().is_none());
    let before = history.summary().snapshots;
    target.state().profile_cost = Duration::from_secs(1);
    run_for(3_600, &history, &target, |_| {});
    assert!((18..=21).contains(&(history.summary().snapshots - before)), "{}", history.summary().snapshots);
    assert!(history.finding().unwrap().cause.starts_with("A snapshot takes 1 s"));
}

#[test]
fn a_history_that_fails_or_panics_says_so_and_goes_on() {
    let (target, profiler) = watched();
    let ((history, _interval), health) = (default_history(profiler.clone()), Health::default());
    let tick_with = |fault: Option<fn() -> Error>| {
        target.state().fault = fault;
        target.clock.advance(Duration::from_secs(30));
        health.tick(&history)
    };
    let causes = || health.findings().into_iter().map(|finding| finding.cause).collect::<Vec<_>>();
    tick_with(None);
    tick_with(Some(|| Error::busy("no room")));
    assert_eq!(causes(), ["The job that keeps the history fails: no room."]);
    assert_eq!(history.leaks(None).unwrap().notes, ["The history ended 30 s ago: no room"]);
    tick_with(None);
    assert!(causes().is_empty() && history.summary().snapshots == 2);

    let waits = [(); 9].map(|()| tick_with(Some(|| panic!("a bug"))).as_millis());
    assert_eq!([waits[0], waits[1], waits[8]], [250, 500, 30_000]);
    let verdict = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| history.leaks(None)));
    assert!(verdict.is_err(), "old snapshots were judged as if they were recent");
    tick_with(None);
    assert_eq!(history.summary().snapshots, 3);
    profiler.stop_sampling().unwrap();
    tick_with(None);
    assert_eq!(causes(), ["The job that keeps the history has panicked: a bug."]);
}

#[test]
fn a_limit_job_that_cannot_save_or_cannot_see_says_so() {
    let ((target, profiler), dir) = (watched(), tempfile::tempdir().unwrap());
    let _limit = profiler.gauge.rss_limit.give(400 * MIB);
    let (job, health) = (LimitJob::new(profiler, dir.path().to_owned()), Health::default());
    target.state().fault = Some(|| Error::busy("no room"));
    target.set_rss(290 * MIB);
    health.tick(&job);
    assert_eq!(health.findings()[0].cause, "The job that saves profiles near the limit fails: no room.");

    target.state().fault = None;
    target.clock.advance(Duration::from_secs(600));
    health.tick(&job);
    assert!(health.findings().is_empty() && job.dump_dir.list().len() == 1 && job.finding().is_none());
    std::fs::remove_file(target.proc_dir().join("status")).unwrap();
    assert!(job.finding().unwrap().cause.starts_with("Profiles are not saved near the limit: cannot"));
}

#[test]
fn each_mark_is_saved_once_however_long_usage_hovers() {
    let ((target, profiler), dir) = (watched(), tempfile::tempdir().unwrap());
    let _limit = profiler.gauge.rss_limit.give(400 * MIB);
    let job = LimitJob::new(profiler, dir.path().to_owned());
    let set_percent = |percent: f64| target.set_rss((percent * 4.0 * MIB as f64) as u64);
    let percents = || job.dump_dir.list().iter().map(|name| name.percent).collect::<Vec<_>>();
    set_heap(&target, 1.0);
    run_for(97, &job, &target, set_percent);
    assert_eq!(percents(), [70, 80, 90, 95]);
    assert!(job.dump_dir.list().iter().all(|name| job.dump_dir.is_from_this_process(*name)));

    std::fs::remove_dir_all(dir.path()).unwrap();
    run_for(300, &job, &target, |seconds| {
        set_percent(if (seconds as u64).is_multiple_of(2) { 88.0 } else { 97.0 })
    });
    assert_eq!(percents(), [0_u8; 0]);
    run_for(5, &job, &target, |seconds| set_percent(if seconds < 2.0 { 82.0 } else { 97.0 }));
    assert_eq!(percents(), [95]);
}

#[test]
fn a_verdict_is_on_disk_while_it_is_a_leak_or_the_process_has_a_profile() {
    let ((target, profiler), dir) = (watched(), tempfile::tempdir().unwrap());
    let (history, _interval) = default_history(profiler.clone());
    let (history, keeper) =
        (HistoryThread::new(history), Arc::new(Keeper::new(DumpDir::new(dir.path().into()).into())));
    history.keep_informed(&keeper);
    // As the next process sees it.
    let on_disk = || {
        let dump_dir = DumpDir::new(dir.path().into());
        let record = dump_dir.read_record(dump_dir.earlier_process()?.0?).unwrap();
        Some((record.verdict.unwrap().report.verdict, record.before.map(|outline| outline.heap / MIB)))
    };
    run_for(600, &history, &target, |_| set_heap(&target, 0.0));
    assert_eq!(on_disk(), None);
    run_for(1_200, &history, &target, |seconds| set_heap(&target, seconds));
    assert_eq!(on_disk(), Some((Verdict::Leak, None)));
    run_for(7_200, &history, &target, |_| set_heap(&target, 0.0));
    assert_eq!(on_disk(), None);

    target.set_rss(900 * MIB);
    let usage = profiler.gauge.read().unwrap().usage(std::time::SystemTime::now());
    keeper.note_mark(target.process().unwrap(), usage);
    assert_eq!(on_disk(), Some((Verdict::None, Some(48))));
}

/// With its interval, which counts for as long as it is held.
fn history_thread(profiler: Arc<Profiler>) -> (HistoryThread, Arc<Duration>) {
    let (history, interval) = default_history(profiler);
    (HistoryThread::new(history), interval)
}

fn scrape(history: &HistoryThread) -> BriefVerdict {
    history.latest_verdict(|| _ = history.tick())
}

#[test]
fn a_scraper_gets_a_verdict_at_its_first_look_and_later_ones_ahead_of_time() {
    let (target, profiler) = watched();
    let (history, _interval) = history_thread(profiler);
    run_for(600, &history, &target, |seconds| set_heap(&target, seconds));
    let unasked = history.latest.get(target.clock.now(), Duration::MAX);
    assert_eq!(unasked.verdict, Verdict::TooEarly, "a verdict was made for nobody");
    // Nobody renews this one, so it must not be shown hours later.
    assert_eq!(history.leaks(None).unwrap().verdict, Verdict::Leak);
    run_for(7_200, &history, &target, |_| set_heap(&target, 0.0));
    assert_eq!(scrape(&history).verdict, Verdict::None);

    run_for(1_200, &history, &target, |seconds| set_heap(&target, seconds));
    let brief = history.latest_verdict(|| panic!("only the first look wakes the thread"));
    let [suspect] = &brief.suspects[..] else { panic!("{:?}", brief.verdict) };
    assert!(suspect.function == "shop::keep" && (suspect.bytes_per_second / MIB as f64 - 1.0).abs() < 0.02);
}

#[test]
fn a_scraper_is_told_none_only_while_that_is_known_and_of_a_leak_until_the_history_ends() {
    let (target, profiler) = watched();
    let (history, _interval) = history_thread(profiler.clone());
    let after = |seconds, leak_rate: f64| {
        run_for(seconds, &history, &target, |seconds| set_heap(&target, leak_rate * seconds));
        scrape(&history).verdict
    };
    assert_eq!([after(30, 0.0), after(600, 0.0)], [Verdict::TooEarly, Verdict::None]);
    target.clock.advance(Duration::from_secs(601));
    assert_eq!(scrape(&history).verdict, Verdict::TooEarly, "the history's thread is stuck");
    assert_eq!(after(30, 0.0), Verdict::None);
    target.state().fault = Some(|| Error::busy("no room"));
    assert!(after(35, 0.0) == Verdict::TooEarly && history.summary().is_failing);
    target.state().fault = None;
    assert!(after(35, 0.0) == Verdict::None && !history.summary().is_failing);
    profiler.stop_sampling().unwrap();
    assert_eq!(after(5, 0.0), Verdict::TooEarly);

    profiler.start_sampling(None).unwrap();
    assert_eq!(after(600, 1.0), Verdict::Leak);
    target.state().fault = Some(|| Error::busy("no room"));
    assert_eq!(after(3_600, 1.0), Verdict::Leak);
    target.state().fault = None;
    target.state().execs += 1;
    assert_eq!(after(5, 1.0), Verdict::TooEarly);
}

#[test]
fn a_scraper_gets_the_five_fastest_suspects() {
    let (target, profiler) = watched();
    let (history, _interval) = history_thread(profiler);
    let stacks = ["shop::a", "shop::b", "shop::c", "shop::d", "shop::e", "shop::f", "shop::g"];
    run_for(600, &history, &target, |seconds| {
        target.state().heap = stacks.into_iter().zip((1..).map(|mib| (mib * seconds as i64) << 20)).collect();
    });
    let functions: Vec<String> = scrape(&history).suspects.into_iter().map(|it| it.function).collect();
    assert_eq!(functions, ["shop::g", "shop::f", "shop::e", "shop::d", "shop::c"]);
}

/// `k8s/components/alerts` waits 45 minutes, of which the last five only bridge a gap.
#[test]
fn a_cache_that_fills_for_half_an_hour_is_cleared_before_the_alert_fires() {
    let (target, profiler) = watched();
    let (history, _interval) = history_thread(profiler);
    let mut last_leak = 0.0;
    run_for(7_200, &history, &target, |seconds| {
        set_heap(&target, seconds.min(1_800.0));
        if scrape(&history).verdict == Verdict::Leak {
            last_leak = seconds;
        }
    });
    assert!((1_800.0..2_400.0).contains(&last_leak), "{last_leak}");
}

#[test]
fn all_who_ask_share_the_jobs_and_a_limit_ends_with_its_last_holder() {
    let (monitor, dir) = (Monitor::new(FakeTarget::new()), tempfile::tempdir().unwrap());
    let start = |seconds: Option<u64>, limit_mib: u64| {
        let (snapshot_interval, dump_dir) = (seconds.map(Duration::from_secs), Some(dir.path().to_owned()));
        monitor
            .start_jobs(Settings { snapshot_interval, dump_dir, memory_limit: Some(limit_mib * MIB) })
            .unwrap()
    };
    let (first, second, third) = (start(Some(30), 100), start(Some(1), 200), start(None, 300));
    assert!(std::ptr::eq(first.history().unwrap(), second.history().unwrap()) && third.history().is_err());
    assert!(std::ptr::eq(first.dump_dir().unwrap(), third.dump_dir().unwrap()));
    // Not the budget, of which a job may have a share just now.
    let limit = || monitor.profiler.gauge.read().unwrap().pressure().limit;
    assert_eq!(limit(), Some(300 * MIB));
    drop((second, third));
    assert_eq!(limit(), Some(100 * MIB));
    assert_eq!(first.history().unwrap().interval.values(), [Duration::from_secs(30)]);

    // A start fails, and a second one succeeds and is shut down.
    monitor.keep_saving(first);
    assert_eq!(crate::sync::lock(&monitor.history).strong_count(), 1, "a verdict needs the history");
    assert_eq!(limit(), Some(100 * MIB));
    drop(start(None, 100));
    assert_eq!(limit(), None);
}

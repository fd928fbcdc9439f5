//! CPU profiles.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::common::{folded_total, get, in_own_process};
use crate::pprof::Profile;
use crate::{blocks, folded, server};

#[inline(always)]
fn spin(rounds: u64) {
    let mut round = 0;
    while black_box(round) < rounds {
        round += 1;
    }
}

#[inline(never)]
fn three_parts(rounds: u64) {
    spin(3 * rounds);
}

#[inline(never)]
fn one_part(rounds: u64) {
    spin(rounds);
}

/// Runs `client` while a thread named `burner` splits its time 3 to 1.
pub fn under_load<T>(client: impl FnOnce() -> T + Send) -> T
where
    T: Send,
{
    let is_over = AtomicBool::new(false);
    let burn = || {
        let mut random = fastrand::Rng::with_seed(1);
        while !is_over.load(Ordering::Relaxed) {
            let rounds = random.u64(10_000..100_000);
            three_parts(rounds);
            one_part(rounds);
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().name("burner".to_owned()).spawn_scoped(scope, burn).unwrap();
        let result = scope.spawn(client).join();
        is_over.store(true, Ordering::Relaxed);
        result.unwrap()
    })
}

/// Within five standard deviations for that many samples, allowing for their unequal weights.
pub fn assert_three_to_one(three: f64, one: f64, samples: i64) {
    let margin = 6.0 * (0.75 * 0.25 / samples as f64).sqrt();
    assert!((three / (three + one) - 0.75).abs() < margin, "{three} to {one} in {samples} samples");
}

fn process_clock() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[test]
fn samples_add_up_to_the_time_used_and_name_their_thread() {
    in_own_process(&[("HEAPLENS_SNAPSHOT_INTERVAL", "off")], || {
        let is_recording = || get(server(), "/status").json()["cpu_profiles"] == 1;
        assert!(!is_recording());
        let client = thread::spawn(|| Profile::fetch("/debug/pprof/profile?seconds=5&frequency=999"));
        crate::common::wait_for("the recording", || is_recording().then_some(()));
        let before = process_clock();
        // The load must end inside the recording, whose five seconds are real ones.
        under_load(|| thread::sleep(std::time::Duration::from_secs(3)));
        let (used, profile) = (process_clock() - before, client.join().unwrap());

        let total = profile.sum(1, "");
        assert!(total >= used && total < used + used / 10 + 200_000_000, "{total} for {used}");
        let (three, one) = (profile.sum(1, "three_parts"), profile.sum(1, "one_part"));
        assert!(three + one > used * 8 / 10);
        assert_three_to_one(three as f64, one as f64, profile.sum(0, "_part"));
        assert!(profile.under("three_parts").all(|sample| profile.label(sample, "thread") == Some("burner")));
    });
}

#[test]
fn requests_overlap_and_follow_each_other_while_the_heap_is_sampled() {
    let graph = |frequency: u32| {
        get(server(), &format!("/flamegraph/cpu?seconds=1&frequency={frequency}&format=folded")).text()
    };
    under_load(|| {
        let clients = [99, 499].map(|frequency| thread::spawn(move || [graph(frequency), graph(frequency)]));
        let _held = blocks(1, 32 << 20);
        assert!(folded_total(&folded("focus=requests_overlap"), "") >= 32 << 20);
        for text in clients.into_iter().flat_map(|client| client.join().unwrap()) {
            assert!(folded_total(&text, "_part") > 0, "{text}");
        }
    });
}

#[test]
fn an_applications_own_sigprof_handler_is_left_alone() {
    in_own_process(&[], || {
        extern "C" fn handler(_signal: i32) {}
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGPROF, handler as *const () as usize) };
        get(server(), "/debug/pprof/profile?seconds=1").assert_refusal(409, "handles SIGPROF itself");
    });
}

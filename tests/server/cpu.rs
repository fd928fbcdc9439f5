//! CPU profiles.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::common::{folded_total, get, in_own_process, output_of, own_process, wait_for};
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

/// This thread, and those that it starts, are told that they run on Linux 2.6.
fn pretend_the_kernel_is_old() {
    const UNAME26: libc::c_ulong = 0x2_0000;
    // SAFETY: this changes only what `uname` says.
    assert_ne!(unsafe { libc::personality(UNAME26) }, -1);
}

fn assert_samples_add_up_and_name_their_thread() {
    let is_recording = || get(server(), "/status").json()["cpu_profiles"] == 1;
    assert!(!is_recording());
    let client = thread::spawn(|| Profile::fetch("/debug/pprof/profile?seconds=5&frequency=999"));
    wait_for("the recording", || is_recording().then_some(()));
    let before = process_clock();
    // The load must end inside the recording, whose five seconds are real ones.
    under_load(|| thread::sleep(std::time::Duration::from_secs(3)));
    let (used, profile) = (process_clock() - before, client.join().unwrap());

    let (total, stacks) = (profile.sum(1, ""), profile.heaviest(1));
    let of_thread = |name| -> i64 {
        let samples = profile.sample.iter().filter(|sample| profile.label(sample, "thread") == Some(name));
        samples.map(|sample| sample.value[1]).sum()
    };
    // The server looks for new threads before and after the load too, which takes long on an emulated machine.
    let most = used + used / 10 + 200_000_000 + of_thread("heaplens-http");
    assert!(total >= used && total < most, "{total} for {used}{stacks}");
    let (three, one) = (profile.sum(1, "three_parts"), profile.sum(1, "one_part"));
    // Not of all that was used: on an emulated machine, the server's own threads may have a third of that.
    let burnt = of_thread("burner");
    assert!(three + one > burnt * 9 / 10 && burnt > used / 2, "of {used}{stacks}");
    assert_three_to_one(three as f64, one as f64, profile.sum(0, "_part"));
    assert!(profile.under("three_parts").all(|sample| profile.label(sample, "thread") == Some("burner")));
}

#[test]
fn samples_add_up_to_the_time_used_and_name_their_thread() {
    in_own_process(&[("HEAPLENS_SNAPSHOT_INTERVAL", "off")], || {
        assert_samples_add_up_and_name_their_thread();
        assert_eq!(timers(), 0);
    });
}

#[test]
fn an_old_kernel_gets_a_timer_for_each_thread_even_a_late_one() {
    in_own_process(&[("HEAPLENS_SNAPSHOT_INTERVAL", "off")], || {
        pretend_the_kernel_is_old();
        assert_samples_add_up_and_name_their_thread();
        assert_eq!(timers(), 0);
        start_a_long_profile();
        assert!(timers() > 3);
    });
}

fn timers() -> usize {
    let mut times = std::mem::MaybeUninit::<libc::itimerspec>::uninit();
    // SAFETY: the call only fills in `times`.
    (0..1000)
        .filter(|&id| unsafe { libc::syscall(libc::SYS_timer_gettime, id, times.as_mut_ptr()) } == 0)
        .count()
}

fn start_a_long_profile() {
    thread::spawn(|| get(server(), "/debug/pprof/profile?seconds=120&frequency=999"));
    wait_for("the recording", || (get(server(), "/status").json()["cpu_profiles"] == 1).then_some(()));
}

#[test]
fn programs_that_are_spawned_forked_or_executed_during_a_profile_survive() {
    const BUSY: &str = "n=0; while [ $n -lt 30000 ]; do n=$((n + 1)); done; echo survived";
    let Some(mut child) = own_process(|| {
        if std::env::var("KERNEL").unwrap() == "old" {
            pretend_the_kernel_is_old();
        }
        start_a_long_profile();
        let mut shell = Command::new("sh");
        shell.args(["-c", BUSY]).status().unwrap();
        // SAFETY: the closure does nothing. With one, the standard library forks.
        unsafe { shell.pre_exec(|| Ok(())) }.status().unwrap();
        panic!("{}", shell.exec());
    }) else {
        return;
    };
    for kernel in ["old", "real"] {
        assert_eq!(output_of(child.env("KERNEL", kernel)).matches("survived").count(), 3);
    }
}

/// Keeps this thread at `work` throughout a profile.
fn profile_this_thread(mut work: impl FnMut()) -> Profile {
    let client = thread::spawn(|| Profile::fetch("/debug/pprof/profile?seconds=1&frequency=999"));
    while !client.is_finished() {
        work();
    }
    client.join().unwrap()
}

#[test]
#[cfg(target_env = "gnu")]
fn a_coroutine_with_a_stack_of_8_kib_survives() {
    const GUARD: usize = 64 << 10;
    extern "C" fn coroutine() {
        one_part(1_000_000);
    }
    /// It leaves no room for the kernel's frame.
    extern "C" fn deep_coroutine() {
        let mut locals = std::mem::MaybeUninit::<[u8; 7 << 10]>::uninit();
        black_box(&mut locals);
        one_part(1_000_000);
    }
    let run = |function: extern "C" fn()| {
        // SAFETY: the stack is a new mapping above a guard, and the coroutine returns to this frame.
        unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let guard = libc::mmap(std::ptr::null_mut(), 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
            libc::mprotect(guard.add(GUARD), GUARD, libc::PROT_READ | libc::PROT_WRITE);
            let [mut here, mut there]: [libc::ucontext_t; 2] = std::mem::zeroed();
            libc::getcontext(&raw mut there);
            (there.uc_stack.ss_sp, there.uc_stack.ss_size) = (guard.add(GUARD), 8 << 10);
            there.uc_link = &raw mut here;
            libc::makecontext(&raw mut there, function, 0);
            libc::swapcontext(&raw mut here, &raw const there);
            libc::munmap(guard, 2 * GUARD);
        }
    };
    in_own_process(&[], || {
        assert!(profile_this_thread(|| run(deep_coroutine)).sum(0, "deep_coroutine") > 0);
        // A thread that C has started has no alternate stack.
        let none = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: the call only reads `none`.
        assert_eq!(unsafe { libc::sigaltstack(&raw const none, std::ptr::null_mut()) }, 0);
        assert!(profile_this_thread(|| run(coroutine)).sum(0, "::coroutine") > 0);
    });
}

#[test]
#[ignore = "needs go"]
fn a_host_with_go_code_survives() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        let library = dir.path().join("busy.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/programs/busy.go");
        let mut go = Command::new("go");
        go.envs([("CGO_ENABLED", "1"), ("CC", "cc")]).args(["build", "-buildmode=c-shared", "-o"]);
        output_of(go.arg(&library).arg(source));
        let library = std::ffi::CString::new(library.to_str().unwrap()).unwrap();
        // SAFETY: the library is the one just built, whose function has this signature.
        let work: extern "C" fn() -> i64 = unsafe {
            let function = libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), c"Work".as_ptr());
            std::mem::transmute::<*mut libc::c_void, Option<_>>(function).unwrap()
        };
        // Go changes the handlers that it finds as it starts, so it must start first.
        let sum = work();
        assert_eq!(sum, 200 * 499_500);
        assert!(profile_this_thread(|| assert_eq!(work(), sum)).sum(0, "main.Work") > 0);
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

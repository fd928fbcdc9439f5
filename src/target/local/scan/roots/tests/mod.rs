//! Each test runs in a process of its own, since the signals would disturb other tests.
#![allow(unsafe_code)]

mod signals;

use std::cell::Cell;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use super::*;
use crate::target::local::own_threads::current_id;
use crate::target::spawn_own_thread;

thread_local!(static LOCAL: Cell<u64> = const { Cell::new(0) });

fn alone(test: fn()) {
    const CHILD: &str = "HEAPLENS_TEST_ROOTS";
    let name = thread::current().name().unwrap().to_owned();
    if std::env::var_os(CHILD).is_some() {
        wait_until_in(std::process::id() as i32, libc::SYS_futex);
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", &name]).env(CHILD, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
}

fn kind_at(roots: &Roots, address: u64) -> Option<RootKind> {
    roots.areas.iter().find(|area| area.range.get().contains(&address)).map(|area| area.kind.clone())
}

fn address<T>(value: &T) -> u64 {
    std::ptr::from_ref(black_box(value)) as u64
}

fn stack_of(thread: &str) -> Option<RootKind> {
    Some(RootKind::Stack { thread: thread.into() })
}

fn wait_until_in(id: i32, call: libc::c_long) {
    let path = format!("/proc/self/task/{id}/syscall");
    while !std::fs::read_to_string(&path).unwrap().starts_with(&format!("{call} ")) {
        thread::yield_now();
    }
}

/// Returns once the thread waits in `call`, with the addresses of a variable in its frame and of its `LOCAL`.
fn start(name: &str, call: libc::c_long, wait: impl FnOnce() + Send + 'static) -> (JoinHandle<()>, u64, u64) {
    let (sender, receiver) = mpsc::channel();
    let work = move || {
        let variable = 0_u64;
        sender.send((current_id(), address(&variable), LOCAL.with(address))).unwrap();
        wait();
    };
    let thread = thread::Builder::new().name(name.to_owned()).spawn(work).unwrap();
    let (id, variable, local) = receiver.recv().unwrap();
    wait_until_in(id, call);
    (thread, variable, local)
}

/// Waits until no thread runs, as one does that is still in the handler of an earlier call.
fn list_at_rest(interrupt: Interrupt) -> Roots {
    for task in std::fs::read_dir("/proc/self/task").unwrap() {
        let path = task.unwrap().path().join("syscall");
        while std::fs::read(&path).is_ok_and(|state| state.starts_with(b"running")) {
            thread::yield_now();
        }
    }
    list(&[], interrupt).unwrap()
}

fn park() {
    loop {
        thread::park();
    }
}

fn map(bytes: usize, flags: i32, file: i32) -> u64 {
    // SAFETY: a new mapping, at a place that the kernel chooses.
    let start = unsafe { libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start as u64
}

#[test]
fn segments_and_mappings_have_their_kinds() {
    alone(|| {
        static ZEROED: AtomicU64 = AtomicU64::new(0);
        static FILLED: AtomicU64 = AtomicU64::new(7);
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        let private = map(1 << 16, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
        let shared = map(4096, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1);
        let [copy, of_file] =
            [libc::MAP_PRIVATE, libc::MAP_SHARED].map(|how| map(4096, how, file.as_raw_fd()));
        let excluded = [private + 64..private + 128, private + 8..private + 72].map(HiddenRange::new);
        let roots = list(&excluded, Interrupt::Running).unwrap();

        for variable in [address(&ZEROED), address(&FILLED)] {
            assert_eq!(kind_at(&roots, variable), Some(RootKind::Statics));
        }
        for other in [private, private + 128, shared, copy] {
            assert_eq!(kind_at(&roots, other), Some(RootKind::Other));
        }
        // SAFETY: a reference to a trait object is two words.
        let [_, vtable]: [u64; 2] = unsafe { std::mem::transmute(&7_u8 as &dyn std::fmt::Debug) };
        for left_out in [private + 8, private + 120, of_file, vtable, address(&file), LOCAL.with(address)] {
            assert_eq!(kind_at(&roots, left_out), None);
        }
        let has = |ranges: &[HiddenRange], address| ranges.iter().any(|range| range.get().contains(&address));
        assert!(has(&roots.constants, vtable) && !has(&roots.code, vtable));
        assert!(has(&roots.code, park as fn() as usize as u64));
        assert!(roots.areas.iter().all(|area| (area.range.get().start | area.range.get().end) % 8 == 0));
        assert!(roots.areas.is_sorted_by(|low, high| low.range.get().end <= high.range.get().start));
    });
}

#[test]
fn threads_have_stacks_and_thread_locals_unless_they_are_ours() {
    alone(|| {
        let (_, variable, local) = start("heaplens-shop", libc::SYS_futex, park);
        let (sender, receiver) = mpsc::channel();
        let own_work = move || {
            sender.send(address(&sender)).unwrap();
            park();
        };
        spawn_own_thread("ours", own_work).unwrap();
        let ours = receiver.recv().unwrap();
        let ended = thread::spawn(|| address(&black_box(0_u64))).join().unwrap();
        let offset = LOCAL.with(address) - segments::read().program_locals.unwrap().get().start;

        for (interrupt, unread) in [(Interrupt::Running, 2), (Interrupt::Tolerant, 0)] {
            let roots = list_at_rest(interrupt);
            assert_eq!(kind_at(&roots, variable), stack_of("heaplens-shop"));
            assert_eq!(kind_at(&roots, variable - (64 << 10)), Some(RootKind::DeadStack));
            assert_eq!(kind_at(&roots, ended), Some(RootKind::DeadStack));
            assert_eq!(kind_at(&roots, ours), None);
            assert_eq!((roots.unread_threads, roots.registers.len()), (unread, 2));

            let main = &roots.registers.iter().find(|it| &*it.thread != "heaplens-shop").unwrap().thread;
            // SAFETY: the call only reads. The bytes that it points to are near the top of the main stack.
            assert_eq!(kind_at(&roots, unsafe { libc::getauxval(libc::AT_RANDOM) }), stack_of(main));
            let local_of = |name: &str| {
                roots.areas.iter().find_map(|area| match &area.kind {
                    RootKind::ThreadLocals { thread, program_offset: Some(skipped) } if &**thread == name => {
                        Some(area.range.get().start - skipped + offset)
                    }
                    _ => None,
                })
            };
            assert_eq!(local_of("heaplens-shop"), Some(local));
            assert!(local_of(main).is_some());
        }
    });
}

#[test]
fn a_threads_argument_is_no_root() {
    const ARGUMENT: u64 = 0x1234_5678_9abc;
    extern "C" fn end(_: *mut libc::c_void) -> *mut libc::c_void {
        null_mut()
    }
    extern "C" fn stay(_: *mut libc::c_void) -> *mut libc::c_void {
        park();
        null_mut()
    }
    alone(|| {
        let [staying, ended] = [stay, end].map(|work| {
            let mut thread = 0;
            // SAFETY: neither function uses its argument.
            let outcome =
                unsafe { libc::pthread_create(&raw mut thread, null_mut(), work, ARGUMENT as *mut _) };
            assert_eq!(outcome, 0);
            thread
        });
        // SAFETY: the thread is joined only here.
        assert_eq!(unsafe { libc::pthread_join(ended, null_mut()) }, 0);
        let roots = list_at_rest(Interrupt::Running);
        for descriptor in [staying, ended] {
            // SAFETY: the argument is among a descriptor's words, and glibc keeps the stack of a thread that has ended.
            let is_argument = |&word: &u64| unsafe { (word as *const u64).read_volatile() } == ARGUMENT;
            let word = (descriptor..).step_by(8).take(256).find(is_argument).unwrap();
            assert_eq!(kind_at(&roots, word), Some(RootKind::DeadStack));
            assert!(
                [word - 8, word + 8].iter().all(|&next| kind_at(&roots, next) != Some(RootKind::DeadStack))
            );
        }
    });
}

#[test]
fn stacks_in_one_mapping_come_apart() {
    static VARIABLES: Mutex<Vec<(i32, u64)>> = Mutex::new(Vec::new());
    extern "C" fn work(argument: *mut libc::c_void) -> *mut libc::c_void {
        lock(&VARIABLES).push((current_id(), address(&argument)));
        loop {
            thread::sleep(std::time::Duration::from_secs(1000));
        }
    }
    alone(|| {
        const SIZE: u64 = 1 << 19;
        let start = map(4 * SIZE as usize, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
        for stack in [start + SIZE, start + 2 * SIZE] {
            // SAFETY: the attributes are initialised first, and the stacks are never unmapped.
            unsafe {
                let (mut attributes, mut thread) = (std::mem::zeroed(), 0);
                libc::pthread_attr_init(&raw mut attributes);
                libc::pthread_attr_setstack(&raw mut attributes, stack as *mut _, SIZE as usize);
                assert_eq!(libc::pthread_create(&raw mut thread, &raw const attributes, work, null_mut()), 0);
            }
        }
        while lock(&VARIABLES).len() < 2 {
            thread::yield_now();
        }
        lock(&VARIABLES).iter().for_each(|&(id, _)| wait_until_in(id, libc::SYS_clock_nanosleep));
        let roots = list_at_rest(Interrupt::Running);
        for &(_, variable) in lock(&VARIABLES).iter() {
            assert!(matches!(kind_at(&roots, variable), Some(RootKind::Stack { .. })));
        }
        let kinds =
            [SIZE - 8, SIZE, 2 * SIZE, 3 * SIZE].map(|offset| kind_at(&roots, start + offset).unwrap());
        assert_eq!(kinds, [RootKind::Other, RootKind::DeadStack, RootKind::DeadStack, RootKind::Other]);
    });
}

#[test]
fn a_thread_on_another_stack_has_nothing_called_dead() {
    static IN_HANDLER: AtomicU64 = AtomicU64::new(0);
    extern "C" fn wait(signal: i32) {
        IN_HANDLER.store(address(&signal), SeqCst);
        // SAFETY: it only waits.
        unsafe { libc::sleep(1000) };
    }
    alone(|| {
        // SAFETY: the stack is never unmapped, and the handler is safe in a signal.
        let (_, variable, _) = start("away", libc::SYS_clock_nanosleep, || unsafe {
            let ss_sp = map(1 << 18, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1) as *mut _;
            libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: 1 << 18 }, null_mut());
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (wait as extern "C" fn(i32) as usize, libc::SA_ONSTACK);
            libc::sigaction(libc::SIGUSR1, &raw const action, null_mut());
            libc::raise(libc::SIGUSR1);
        });
        let roots = list_at_rest(Interrupt::Tolerant);
        for address in [variable, variable - (64 << 10), IN_HANDLER.load(SeqCst)] {
            assert_eq!(kind_at(&roots, address), Some(RootKind::Other));
        }
    });
}

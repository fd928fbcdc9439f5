//! The signal gives the registers, and disturbs nothing.

use std::ptr::null;
use std::sync::atomic::AtomicBool;

use super::*;
use crate::scan::Hidden;

fn handler_of(signal: i32) -> libc::sighandler_t {
    // SAFETY: all zeroes is a valid action, and nothing is changed.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &raw mut action);
        action.sa_sigaction
    }
}

fn register_count(roots: &Roots, thread: &str) -> usize {
    roots.registers.iter().find(|registers| &*registers.thread == thread).unwrap().values.len()
}

#[test]
fn a_value_that_is_only_in_a_register_is_found_and_no_copy_stays() {
    const VALUE: u64 = 0x7654_3210_abc8;
    static IS_SPINNING: AtomicBool = AtomicBool::new(false);
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    fn spin() {
        // SAFETY: it writes one flag, reads another, and changes only the registers that it names.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                "not {value}", "mov byte ptr [{spinning}], 1", "2:", "cmp byte ptr [{done}], 0", "je 2b",
                "xor {value}, {value}",
                value = inout(reg) !VALUE => _, spinning = in(reg) &IS_SPINNING, done = in(reg) &IS_DONE,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                "mvn {value}, {value}", "strb {flag:w}, [{spinning}]", "2:", "ldrb {flag:w}, [{done}]",
                "cbz {flag:w}, 2b", "mov {value}, xzr",
                value = inout(reg) !VALUE => _, flag = inout(reg) 1_u64 => _,
                spinning = in(reg) &IS_SPINNING, done = in(reg) &IS_DONE,
            );
        }
    }
    alone(|| {
        let (sender, receiver) = mpsc::channel();
        let work = move || {
            // SAFETY: all zeroes is a valid description, and nothing is changed.
            let signal_stack = unsafe {
                let mut stack: libc::stack_t = std::mem::zeroed();
                libc::sigaltstack(null(), &raw mut stack);
                stack.ss_sp as u64 + stack.ss_size as u64 - 8
            };
            sender.send((current_id(), signal_stack)).unwrap();
            spin();
            park();
        };
        thread::Builder::new().name("spinner".into()).spawn(work).unwrap();
        let (id, signal_stack) = receiver.recv().unwrap();
        while !IS_SPINNING.load(SeqCst) {
            thread::yield_now();
        }
        let roots = list(&[], Interrupt::Running).unwrap();
        let holder = roots.registers.iter().find(|registers| registers.values.contains(&Hidden::new(VALUE)));
        assert_eq!(&*holder.unwrap().thread, "spinner");
        assert_eq!(handler_of(libc::SIGURG), libc::SIG_DFL);

        IS_DONE.store(true, SeqCst);
        wait_until_in(id, libc::SYS_futex);
        assert_eq!(kind_at(&list_at_rest(Interrupt::Running), signal_stack), Some(RootKind::DeadStack));
    });
}

#[test]
fn sleepers_are_woken_only_if_all_are_asked() {
    alone(|| {
        let long = libc::timespec { tv_sec: 1000, tv_nsec: 0 };
        // SAFETY: it only waits.
        let sleep = move || _ = unsafe { libc::nanosleep(&raw const long, null_mut()) };
        // SAFETY: it only waits.
        let poll = || _ = unsafe { libc::ppoll(null_mut(), 0, null(), null()) };
        let threads =
            [start("sleep", libc::SYS_clock_nanosleep, sleep), start("poll", libc::SYS_ppoll, poll)];
        for interrupt in [Interrupt::Running, Interrupt::Tolerant, Interrupt::Running] {
            let roots = list_at_rest(interrupt);
            assert_eq!([register_count(&roots, "sleep"), register_count(&roots, "poll")], [6, 6]);
            assert_eq!(kind_at(&roots, threads[0].1), stack_of("sleep"));
        }
        assert_eq!(list_at_rest(Interrupt::All).unread_threads, 1);
        let [(sleeper, ..), _] = threads;
        sleeper.join().unwrap();
    });
}

#[test]
fn a_read_is_interrupted_only_if_the_kernel_restarts_it() {
    alone(|| {
        for (name, timeout) in [("patient", None), ("hurried", Some(std::time::Duration::from_secs(1000)))] {
            let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.set_read_timeout(timeout).unwrap();
            start(name, libc::SYS_recvfrom, move || {
                let _ = socket.recv(&mut [0]);
                std::process::abort();
            });
        }
        let roots = list_at_rest(Interrupt::All);
        assert!(register_count(&roots, "patient") > 6 && register_count(&roots, "hurried") == 6);
    });
}

#[test]
fn the_application_never_sees_the_signal() {
    static WAS_SEEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn see(_signal: i32) {
        WAS_SEEN.store(true, SeqCst);
    }
    fn block_all() -> libc::sigset_t {
        // SAFETY: all zeroes is a valid set, and only this thread's mask changes.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, null_mut());
            all
        }
    }
    alone(|| {
        start("plain", libc::SYS_futex, park);
        start("blocks", libc::SYS_futex, || (block_all(), park()).1);
        // SAFETY: it only waits.
        start("waits", libc::SYS_rt_sigtimedwait, || see(unsafe { libc::sigwait(&block_all(), &mut 0) }));
        let see = see as extern "C" fn(i32) as libc::sighandler_t;
        for (signal, unread) in [(libc::SIGURG, 2), (libc::SIGWINCH, 4)] {
            // SAFETY: the handler is safe in a signal.
            unsafe { libc::signal(signal, see) };
            assert_eq!(list_at_rest(Interrupt::All).unread_threads, unread);
            assert_eq!((handler_of(signal), WAS_SEEN.load(SeqCst)), (see, false));
        }
    });
}

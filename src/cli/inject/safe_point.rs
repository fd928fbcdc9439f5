//! Finds a thread that can call `dlopen` where it is: one that holds no lock of the allocator's or the loader's.
//!
//! That is one which waits in a call that neither of those makes, or which runs outside their code. It must be on its
//! own stack, with room to spare, and not in a signal handler that has interrupted them. No other thread may be in the
//! loader either: a constructor there could be waiting for a lock that this thread holds.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use libc::user_regs_struct;

use super::checks::{RESTART, no_access, refusal};
use super::image::Image;
use super::sandbox;
use super::stub::{self, Call, RESTART_UNLESS_HANDLED, is_interrupted};
use super::thread::Stopped;
use crate::cli::remote::status_field;
use crate::error::{Error, Result};
use crate::format::maps;
use crate::scan::thread_stack;
use crate::target::inspect::memory::KernelMemory;
use crate::target::inspect::thread_state::State;

const TIMEOUT: Duration = Duration::from_secs(10);
/// On a busy machine, each stop waits for the thread's turn. Up to this much of that time does not count.
const MAX_EXTENSION: Duration = Duration::from_secs(50);
/// How long threads are watched before one that runs is stopped, and how long after a transfer of its own.
const WATCH_TIME: Duration = Duration::from_millis(20);
const QUIET_TIME: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_micros(300);
/// The loader and the agent's start take about half of this.
const STACK_BYTES: u64 = 96 << 10;
/// How far above the stack pointer a signal's frame is looked for.
const HANDLER_BYTES: u64 = 16 << 10;
/// In a signal's frame, from its return address to the interrupted instruction's.
const INTERRUPTED_AT: usize = 22;
/// `mov rax, 15; syscall`
const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// A stop makes these fail, and so makes a timeout begin anew. They come last.
const FAIL_WHEN_STOPPED: [i64; 4] =
    [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_rt_sigtimedwait];
const SENDS: [i64; 6] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
];
const WAITS: [i64; 18] = [
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_select,
    libc::SYS_pselect6,
    libc::SYS_pause,
    libc::SYS_rt_sigsuspend,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_accept,
    libc::SYS_accept4,
];

/// Has one thread make the `calls`, which are asked for while it is stopped. Returns when it has been let go.
pub(super) fn borrow_thread(
    image: &Image,
    trusts_seccomp: bool,
    calls: &dyn Fn() -> Vec<Call>,
) -> Result<()> {
    let (pid, began) = (image.pid, Instant::now());
    let (mut watch, mut extension) = (Watch { began, last_transfers: HashMap::new() }, Duration::ZERO);
    while began.elapsed() < TIMEOUT + extension.min(MAX_EXTENSION) {
        let entries = fs::read_dir(image.proc_dir.join("task"))
            .map_err(|_| refusal(pid, "has ended", "start it under `heaplens run`"))?;
        let threads = Vec::from_iter(
            entries
                .flatten()
                .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))),
        );
        let most_filters = threads.iter().map(|(_, dir)| sandbox::filter_count(dir)).max().unwrap_or(0);
        let maps = fs::read(image.proc_dir.join("maps")).map_err(|cause| no_access(pid, &cause))?;
        let mut ranked = Vec::from_iter(
            threads
                .into_iter()
                .filter_map(|(id, dir): (i32, PathBuf)| Some((watch.rank(id, &dir)?, id, dir))),
        );
        ranked.sort();
        for (_, id, dir) in ranked {
            if image.is_loader_busy() || watch.rank(id, &dir).is_none() {
                continue;
            }
            let (asked, stopped) = (Instant::now(), Stopped::stop(id));
            extension += asked.elapsed();
            let thread = match stopped {
                Ok(Some(thread)) => thread,
                Err(cause) if cause.raw_os_error() == Some(libc::EPERM) && id as u32 == pid => {
                    return Err(no_access(pid, &cause));
                }
                _ => continue,
            };
            let Ok(registers) = thread.registers().map(as_if_not_stopped) else { continue };
            let is_set = thread.set_registers(&registers).is_ok();
            watch.note(id, registers.orig_rax as i64, arguments_of(&registers));
            if thread.has_other_cause {
                continue;
            }
            sandbox::check(pid, &thread, most_filters, trusts_seccomp)?;
            if is_set
                && is_at_safe_place(image, &registers)
                && has_sound_stack(image, &maps, &registers, &dir)
                && !image.is_loader_busy()
            {
                // It fails if the process has become another program, or the stack's pages cannot be written.
                if let Ok(start) = stub::prepare(image, &registers, &calls()) {
                    return thread
                        .set_registers(&start)
                        .map_err(|cause| Error::io("resume the thread", &cause));
                }
            }
        }
        std::thread::sleep(PAUSE);
    }
    Err(refusal(
        pid,
        "has had no thread at a safe place for 10 s, is still loading a library, or does not let its code be written",
        format!("try again, or {RESTART}"),
    ))
}

/// Which threads are worth stopping. A stop cuts a blocking transfer short, and a thread that runs may be inside one.
struct Watch {
    began: Instant,
    last_transfers: HashMap<i32, Instant>,
}

impl Watch {
    /// `None` for a thread that must be left alone. The lowest is disturbed least.
    fn rank(&mut self, id: i32, dir: &Path) -> Option<u8> {
        let has_watched = self.began.elapsed() >= WATCH_TIME;
        match State::parse(&fs::read_to_string(dir.join("syscall")).ok()?)? {
            State::Running => {
                let is_quiet = self.last_transfers.get(&id).is_none_or(|last| last.elapsed() >= QUIET_TIME);
                (has_watched && is_quiet).then_some(1)
            }
            State::Blocked { call: Some(call), arguments, .. } => {
                let arguments = [0, 1, 2, 3].map(|index| arguments.get(index).map_or(0, |value| value.get()));
                self.note(id, call, arguments);
                is_wait(call, arguments).then_some(())?;
                if FAIL_WHEN_STOPPED.contains(&call) { has_watched.then_some(2) } else { Some(0) }
            }
            _ => None,
        }
    }

    fn note(&mut self, id: i32, call: i64, arguments: [u64; 4]) {
        if is_transfer(call, arguments) {
            self.last_transfers.insert(id, Instant::now());
        }
    }
}

fn is_transfer(call: i64, [_, _, third, fourth]: [u64; 4]) -> bool {
    match call {
        libc::SYS_recvfrom => fourth as i32 & libc::MSG_WAITALL != 0,
        libc::SYS_recvmsg => third as i32 & libc::MSG_WAITALL != 0,
        _ => SENDS.contains(&call),
    }
}

fn is_wait(call: i64, arguments @ [_, second, third, _]: [u64; 4]) -> bool {
    // glibc's own locks and its mutexes wait in this way, and condition variables in another.
    let is_lock = call == libc::SYS_futex
        && second as i32 & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAIT
        && third as u32 == 2;
    (WAITS.contains(&call) || FAIL_WHEN_STOPPED.contains(&call)) && !is_lock && !is_transfer(call, arguments)
}

fn arguments_of(registers: &user_regs_struct) -> [u64; 4] {
    [registers.rdi, registers.rsi, registers.rdx, registers.r10]
}

/// A call that the stop has made fail is made again, unless a signal is handled first. A thread that was seen to run may
/// be in any call by now. EINTR says that nothing was done, except from `close`.
fn as_if_not_stopped(mut registers: user_regs_struct) -> user_regs_struct {
    let (call, result) = (registers.orig_rax as i64, registers.rax as i64);
    if result == -i64::from(libc::EINTR) && call >= 0 && call != libc::SYS_close {
        registers.rax = RESTART_UNLESS_HANDLED as u64;
    }
    registers
}

fn is_in_stub(image: &Image, address: u64) -> bool {
    stub::place(image).is_some_and(|stub| stub.contains(&address))
}

fn is_unsafe_code(image: &Image, address: u64) -> bool {
    image.unsafe_code.iter().any(|code| code.contains(&address)) || is_in_stub(image, address)
}

fn is_at_safe_place(image: &Image, registers: &user_regs_struct) -> bool {
    if is_interrupted(registers) {
        is_wait(registers.orig_rax as i64, arguments_of(registers)) && !is_in_stub(image, registers.rip)
    } else {
        !is_unsafe_code(image, registers.rip)
    }
}

/// Whether the thread is on its own stack, with room below. A mapping may have many stacks, or a coroutine's small one.
fn has_room(
    image: &Image,
    mapping: Range<u64>,
    is_main_stack: bool,
    registers: &user_regs_struct,
) -> Option<bool> {
    let lowest = registers.rsp.checked_sub(STACK_BYTES)?;
    if is_main_stack {
        let limits = fs::read_to_string(image.proc_dir.join("limits")).ok()?;
        let limit = limits.split_once("Max stack size")?.1.split_whitespace().next()?;
        return Some(mapping.end - lowest <= limit.parse().unwrap_or(u64::MAX));
    }
    let memory = KernelMemory::new(Some(image.memory.try_clone().ok()?), None);
    let stack = thread_stack::of_thread(&memory, registers.fs_base, registers.rsp)?;
    // The program may have guards of its own, and those of MADV_GUARD_INSTALL show only when they are read.
    let is_readable = || image.memory.read_exact_at(&mut vec![0; STACK_BYTES as usize], lowest).is_ok();
    Some(lowest >= stack.start.max(mapping.start) && is_readable())
}

fn has_sound_stack(image: &Image, maps: &[u8], registers: &user_regs_struct, dir: &Path) -> bool {
    let (pointer, maps) = (registers.rsp, String::from_utf8_lossy(maps));
    let Some(stack) = maps
        .lines()
        .filter_map(maps::parse_line)
        .find(|mapping| (mapping.start.0..mapping.end.0).contains(&pointer))
    else {
        return false;
    };
    let mut words = vec![[0; 8]; (HANDLER_BYTES.min(stack.end.0 - pointer) / 8) as usize];
    if has_room(image, stack.start.0..stack.end.0, stack.path == "[stack]", registers) != Some(true)
        || image.memory.read_exact_at(words.as_flattened_mut(), pointer & !7).is_err()
    {
        return false;
    }
    let is_frame = |frame: &[[u8; 8]]| {
        let [way_back, interrupted] = [frame[0], frame[INTERRUPTED_AT]].map(u64::from_le_bytes);
        is_unsafe_code(image, interrupted)
            && is_unsafe_code(image, way_back)
            && image.bytes(way_back) == Some(SIGRETURN)
    };
    // Frames stay behind as litter, but a handler also blocks its signal while it runs.
    let mask =
        |name| status_field(dir, name).and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
    !(mask("SigBlk") & mask("SigCgt") != 0 && words.windows(INTERRUPTED_AT + 1).any(is_frame))
}

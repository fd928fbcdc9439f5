//! Finds a thread that can call `dlopen` where it is: one that holds no lock of the allocator's or the loader's.
//!
//! That is one which waits in a call that neither of those makes, or which runs outside their code. It must be on its
//! own stack, with room to spare, and not in a signal handler that has interrupted them.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use libc::user_regs_struct;

use super::checks::{RESTART, no_access, refusal};
use super::image::Image;
use super::sandbox;
use super::stub::{self, Call};
use super::thread::Stopped;
use crate::cli::remote::status_field;
use crate::error::{Error, Result};
use crate::format::maps;
use crate::target::inspect::thread_state::State;

const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_micros(300);
/// The loader and the agent's start take about half of this.
const STACK_BYTES: u64 = 96 << 10;
/// How far above the stack pointer a signal's frame is looked for.
const HANDLER_BYTES: u64 = 16 << 10;
/// In a signal's frame, from its return address to the interrupted instruction's.
const INTERRUPTED_AT: usize = 22;
/// `mov rax, 15; syscall`
const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The kernel's codes for a call that it will make again.
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_WITH_SAVED_TIME: i64 = -516;

/// A stop makes these fail, and so makes a timeout begin anew. They come last.
const FAIL_WHEN_STOPPED: [i64; 4] =
    [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_rt_sigtimedwait];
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
    while began.elapsed() < TIMEOUT {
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
            threads.into_iter().filter_map(|(id, dir): (i32, PathBuf)| Some((rank(&dir)?, id, dir))),
        );
        ranked.sort();
        for (_, id, dir) in ranked.into_iter().filter(|(_, _, dir)| rank(dir).is_some()) {
            let thread = match Stopped::stop(id) {
                Ok(Some(thread)) => thread,
                Err(cause) if cause.raw_os_error() == Some(libc::EPERM) && id as u32 == pid => {
                    return Err(no_access(pid, &cause));
                }
                _ => continue,
            };
            let Ok(registers) = thread.registers().map(as_if_not_stopped) else { continue };
            let is_set = thread.set_registers(&registers).is_ok();
            sandbox::check(pid, &thread, most_filters, trusts_seccomp)?;
            if is_set
                && is_at_safe_place(image, &registers)
                && has_sound_stack(image, &maps, &registers, &dir)
            {
                // It fails if the process has become another program, or the stack's pages cannot be written.
                if let Ok(start) = stub::prepare(image, &for_resuming(registers), &calls()) {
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
        "has had no thread at a safe place for 10 s, or does not let its code be written",
        format!("try again, or {RESTART}"),
    ))
}

/// `None` for a thread that is not worth stopping. The lowest is disturbed least.
fn rank(dir: &std::path::Path) -> Option<u8> {
    match State::parse(&fs::read_to_string(dir.join("syscall")).ok()?)? {
        State::Running => Some(1),
        State::Blocked { call: Some(call), arguments, .. } => {
            let argument = |index: usize| arguments.get(index).map_or(0, |value| value.get());
            is_wait(call, argument(1), argument(2))
                .then(|| if FAIL_WHEN_STOPPED.contains(&call) { 2 } else { 0 })
        }
        _ => None,
    }
}

fn is_wait(call: i64, second: u64, third: u64) -> bool {
    // glibc's own locks and its mutexes wait in this way, and condition variables in another.
    let is_lock = call == libc::SYS_futex
        && second as i32 & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAIT
        && third as u32 == 2;
    (WAITS.contains(&call) || FAIL_WHEN_STOPPED.contains(&call)) && !is_lock
}

/// A wait that the stop has cut short is made again, unless a signal is handled first.
fn as_if_not_stopped(mut registers: user_regs_struct) -> user_regs_struct {
    if registers.rax as i64 == -i64::from(libc::EINTR) && is_wait(registers.orig_rax as i64, 0, 0) {
        registers.rax = RESTART_UNLESS_HANDLED as u64;
    }
    registers
}

fn is_interrupted(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0
        && matches!(registers.rax as i64, RESTART_WITH_SAVED_TIME | RESTART_UNLESS_HANDLED..=-512)
}

/// Does what the kernel would have done to make an interrupted call again.
fn for_resuming(mut registers: user_regs_struct) -> user_regs_struct {
    if is_interrupted(&registers) {
        let has_saved_time = registers.rax as i64 == RESTART_WITH_SAVED_TIME;
        registers.rax = if has_saved_time { libc::SYS_restart_syscall as u64 } else { registers.orig_rax };
        registers.rip -= 2;
    }
    registers
}

fn is_unsafe_code(image: &Image, address: u64) -> bool {
    image.unsafe_code.iter().any(|code| code.contains(&address))
        || stub::place(image).is_some_and(|stub| stub.contains(&address))
}

fn is_at_safe_place(image: &Image, registers: &user_regs_struct) -> bool {
    if is_interrupted(registers) {
        is_wait(registers.orig_rax as i64, registers.rsi, registers.rdx)
    } else {
        !is_unsafe_code(image, registers.rip)
    }
}

/// A thread's descriptor lies at the top of its own stack. A coroutine's stack may be a small block in a large mapping.
fn has_sound_stack(image: &Image, maps: &[u8], registers: &user_regs_struct, dir: &std::path::Path) -> bool {
    let (pointer, maps) = (registers.rsp, String::from_utf8_lossy(maps));
    let Some(stack) = maps
        .lines()
        .filter_map(maps::parse_line)
        .find(|mapping| (mapping.start.0..mapping.end.0).contains(&pointer))
    else {
        return false;
    };
    let is_own =
        (pointer..stack.end.0).contains(&registers.fs_base) && pointer - stack.start.0 >= STACK_BYTES;
    let mut words = vec![[0; 8]; (HANDLER_BYTES.min(stack.end.0 - pointer) / 8) as usize];
    if !(is_own || stack.path == "[stack]")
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

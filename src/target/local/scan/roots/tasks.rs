//! This process's threads, and what can be learned of their registers.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use super::interrupt::{Interruption, SignalStack, has_timeout};
use crate::scan::{Hidden, Interrupt};
use crate::target::inspect::thread_state::State;
use crate::target::local::own_threads;

/// A running thread may block signals only for a moment: while it starts a thread, or is in a handler.
const TRIES: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Task {
    pub(super) id: i32,
    pub(super) name: Arc<str>,
    /// Of heaplens' own threads only the ID is known.
    pub(super) is_own: bool,
    pub(super) stack_pointer: Option<Hidden>,
    pub(super) registers: Vec<Hidden>,
    pub(super) has_all_registers: bool,
    /// Known if the thread was interrupted on it just now.
    pub(super) signal_stack: Option<SignalStack>,
}

pub(super) fn list(interrupt: Interrupt) -> io::Result<Vec<Task>> {
    let mut ids = Vec::new();
    for entry in std::fs::read_dir("/proc/self/task")? {
        ids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
    }
    ids.sort_unstable();
    ids.dedup();
    let mut own = own_threads::ids();
    own.push(own_threads::current_id());

    let (mut tasks, mut chosen) = (Vec::with_capacity(ids.len()), Vec::new());
    for id in ids {
        let mut task = Task { id, is_own: own.contains(&id), ..Task::default() };
        if !task.is_own {
            let state = State::read(id);
            if matches!(state, State::Absent) {
                continue;
            }
            chosen.extend(state.allows(interrupt).then_some(id));
            task.name = read(id, "comm", &mut [0; 64]).map_or("".into(), |name| {
                String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(name)).into()
            });
            task.take(state);
        }
        tasks.push(task);
    }
    if let Some(interruption) = Interruption::begin(&chosen) {
        ask(interruption, chosen, interrupt, &mut tasks);
    }
    Ok(tasks)
}

/// `tasks` are in the order of their IDs.
fn ask(mut interruption: Interruption, mut chosen: Vec<i32>, interrupt: Interrupt, tasks: &mut Vec<Task>) {
    let index_of = |tasks: &[Task], id| tasks.binary_search_by_key(&id, |task| task.id).ok();
    for tries_left in (0..TRIES).rev() {
        chosen.retain(|&id| {
            let takes_signal =
                blocked_signals(id).is_some_and(|set| set >> (interruption.signal() - 1) & 1 == 0);
            // It may have gone to sleep since. Looking last leaves it the least time to do so unseen.
            let state = State::read(id);
            if takes_signal && state.allows(interrupt) {
                interruption.send(id);
            }
            let is_worth_retrying = !takes_signal && matches!(state, State::Running);
            match (index_of(tasks, id), state) {
                (Some(index), State::Absent) => drop(tasks.remove(index)),
                (Some(index), state) => tasks[index].take(state),
                (None, _) => {}
            }
            is_worth_retrying
        });
        if chosen.is_empty() || tries_left == 0 {
            break;
        }
        std::thread::sleep(RETRY_PAUSE);
    }
    for answer in interruption.finish() {
        if let Some(index) = index_of(tasks, answer.id) {
            let task = &mut tasks[index];
            (task.registers, task.has_all_registers) = (answer.registers, true);
            (task.stack_pointer, task.signal_stack) = (Some(answer.stack_pointer), answer.signal_stack);
        }
    }
}

impl Task {
    fn take(&mut self, state: State) {
        (self.registers, self.stack_pointer) = match state {
            State::Blocked { arguments, stack_pointer, .. } => (arguments, Some(stack_pointer)),
            _ => (Vec::new(), None),
        };
    }
}

impl State {
    fn read(id: i32) -> Self {
        match read(id, "syscall", &mut [0; 256]) {
            Ok(text) => str::from_utf8(text).ok().and_then(Self::parse).unwrap_or(Self::Unknown),
            Err(_) if !super::interrupt::is_alive(id) => Self::Absent,
            Err(_) => Self::Unknown,
        }
    }

    fn allows(&self, interrupt: Interrupt) -> bool {
        #[cfg(target_arch = "x86_64")]
        const EPOLL_WAIT: libc::c_long = libc::SYS_epoll_wait;
        #[cfg(not(target_arch = "x86_64"))]
        const EPOLL_WAIT: libc::c_long = libc::SYS_epoll_pwait;
        const TOLERANT: [libc::c_long; 4] =
            [libc::SYS_futex, EPOLL_WAIT, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];
        // The kernel restarts a wait for a child, and `thread::sleep` goes on by itself.
        const SLEEPS: [libc::c_long; 4] =
            [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_wait4, libc::SYS_waitid];
        const RECEIVES: [libc::c_long; 5] =
            [libc::SYS_read, libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_accept, libc::SYS_accept4];
        match *self {
            Self::Running | Self::Blocked { call: None, .. } => true,
            Self::Blocked { call: Some(call), .. } if TOLERANT.contains(&call) => {
                interrupt >= Interrupt::Tolerant
            }
            Self::Blocked { call: Some(call), ref arguments, .. } => {
                let has_no_timeout = || arguments.first().is_some_and(|file| !has_timeout(file.get() as i32));
                interrupt == Interrupt::All
                    && (SLEEPS.contains(&call) || RECEIVES.contains(&call) && has_no_timeout())
            }
            Self::Unknown | Self::Absent => false,
        }
    }
}

fn blocked_signals(id: i32) -> Option<u64> {
    let mut buffer = [0; 4096];
    let mut lines = read(id, "status", &mut buffer).ok()?.split(|&byte| byte == b'\n');
    let set = lines.find_map(|line| line.strip_prefix(b"SigBlk:"))?;
    u64::from_str_radix(str::from_utf8(set).ok()?.trim(), 16).ok()
}

/// The kernel gives these files in one read.
fn read<'a>(id: i32, file: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let length = File::open(format!("/proc/self/task/{id}/{file}"))?.read(buffer)?;
    Ok(&buffer[..length])
}

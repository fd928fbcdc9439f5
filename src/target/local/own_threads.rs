//! Which threads are heaplens' own. A name would not tell, since the application chooses its own freely.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Each has a process's ID above a thread's. So what a forked child inherits counts as free, and there is no lock
/// for it to inherit. A thread that finds no slot passes for the application's.
static SLOTS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

/// While this lives, its thread is listed.
pub(super) struct OwnThread(Option<&'static AtomicU64>);

impl OwnThread {
    pub(super) fn enter() -> Self {
        let entry = u64::from(std::process::id()) << 32 | current_id() as u64;
        let claim = |old| thread_in(old).is_none().then_some(entry);
        Self(SLOTS.iter().find(|slot| slot.fetch_update(Relaxed, Relaxed, claim).is_ok()))
    }
}

impl Drop for OwnThread {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.store(0, Relaxed);
        }
    }
}

pub(super) fn ids() -> Vec<i32> {
    SLOTS.iter().filter_map(|slot| thread_in(slot.load(Relaxed))).collect()
}

/// The kernel's ID of the calling thread. Safe in a signal handler.
pub(super) fn current_id() -> i32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

fn thread_in(entry: u64) -> Option<i32> {
    (entry != 0 && entry >> 32 == u64::from(std::process::id())).then_some(entry as i32)
}

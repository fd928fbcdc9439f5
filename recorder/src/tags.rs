//! What the recorder knows of the current thread: its name, its span path, and whether it is heaplens' own.
//!
//! Tags are plain values, with no table behind them that could fill.

use std::cell::Cell;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::hash::mix;
use crate::{countdown, witness};

/// The innermost spans are kept.
const MAX_SPAN_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 100;
const SEPARATOR: &str = " > ";
pub(crate) const MAX_PATH_BYTES: usize = MAX_SPAN_DEPTH * (MAX_NAME_BYTES + SEPARATOR.len());

thread_local! {
    static THREAD: Cell<(ThreadName, u32)> = const { Cell::new((ThreadName::OTHER, 0)) };
    static SPANS: [Cell<&'static str>; MAX_SPAN_DEPTH] = const { [const { Cell::new("") }; MAX_SPAN_DEPTH] };
    static SPAN_DEPTH: Cell<usize> = const { Cell::new(0) };
    static IS_OWN: Cell<bool> = const { Cell::new(false) };
}

/// A thread's name as the kernel has it, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadName(pub(crate) [u8; 16]);

/// A thread's name and span path at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Tags {
    /// The thread's name.
    pub thread: ThreadName,
    /// Innermost first.
    spans: [&'static str; MAX_SPAN_DEPTH],
    depth: usize,
}

/// Tags what this thread allocates from now on with these spans' names, innermost first.
pub fn set_spans(names: impl Iterator<Item = &'static str>) {
    // A signal handler must not see half of a name.
    SPAN_DEPTH.set(0);
    compiler_fence(Ordering::SeqCst);
    let depth = SPANS.with(|spans| spans.iter().zip(names).map(|(span, name)| span.set(name)).count());
    compiler_fence(Ordering::SeqCst);
    SPAN_DEPTH.set(depth);
}

/// Says whether this thread now works for heaplens, whose blocks are not recorded. Gives what it was before.
pub fn set_own_work(is_own: bool) -> bool {
    // An application builds its state right after it starts the server, well within a step of ours.
    if !is_own && witness::is_listening() {
        countdown::restart_here();
    }
    IS_OWN.replace(is_own)
}

#[inline]
pub(crate) fn is_own_work() -> bool {
    IS_OWN.get()
}

impl ThreadName {
    /// Stands for any thread, when there is no room to tell them apart.
    pub const OTHER: Self = Self(*b"[other threads]\0");

    pub(crate) fn ask() -> Self {
        let mut name = [0_u8; 16];
        // SAFETY: `PR_GET_NAME` writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        Self(name)
    }

    /// Without the padding.
    pub fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub(crate) fn key(self) -> u64 {
        let name = u128::from_le_bytes(self.0);
        mix(mix(name as u64) ^ (name >> 64) as u64)
    }
}

impl Tags {
    /// Threads name themselves as they start, so the name is asked for often at first, and seldom after.
    pub(crate) fn current() -> Self {
        let (known, calls) = THREAD.get();
        let thread = if calls < 32 || calls % 64 == 0 { ThreadName::ask() } else { known };
        THREAD.set((thread, calls.wrapping_add(1)));
        Self::of(thread)
    }

    /// Safe in a signal handler.
    pub(crate) fn ask() -> Self {
        Self::of(ThreadName::ask())
    }

    pub(crate) fn without_spans(thread: ThreadName) -> Self {
        Self { thread, spans: [""; MAX_SPAN_DEPTH], depth: 0 }
    }

    #[inline]
    fn of(thread: ThreadName) -> Self {
        let mut tags = Self { thread, spans: [""; MAX_SPAN_DEPTH], depth: SPAN_DEPTH.get() };
        SPANS.with(|spans| {
            tags.spans.iter_mut().zip(spans).take(tags.depth).for_each(|(copy, span)| *copy = span.get());
        });
        tags
    }

    /// The spans' names, outermost first, as in `request > login`. Empty outside any span.
    pub fn span_path(&self) -> impl Iterator<Item = u8> + Clone {
        let names = self.spans.iter().take(self.depth).rev();
        names
            .flat_map(|name| SEPARATOR.bytes().chain(name.bytes().take(MAX_NAME_BYTES)))
            .skip(SEPARATOR.len())
    }

    /// By where the names are, which is quicker than by their text.
    pub(crate) fn span_key(&self) -> u64 {
        let names = self.spans.iter().take(self.depth);
        names.fold(0, |key, name| mix(mix(key ^ name.as_ptr().addr() as u64) ^ name.len() as u64))
    }
}

//! What the recorder knows of the current thread: its name, its span path, and whether it is heaplens' own.

use std::cell::Cell;
use std::sync::OnceLock;

use crate::hash::mix;
use crate::interner::Interner;

const MAX_THREAD_NAMES: usize = 1 << 10;
const MAX_SPAN_PATHS: usize = 1 << 12;
const MAX_NAME_BYTES: usize = 100;

static THREAD_NAMES: OnceLock<Option<Interner>> = OnceLock::new();
static SPAN_PATHS: OnceLock<Option<Interner>> = OnceLock::new();

thread_local! {
    static THREAD: Cell<(ThreadId, u32)> = const { Cell::new((ThreadId::OTHER, 0)) };
    static SPAN: Cell<SpanId> = const { Cell::new(SpanId::NONE) };
    static IS_OWN: Cell<bool> = const { Cell::new(false) };
}

/// Stands for a thread's name. Threads with one name share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub(crate) u16);

/// Stands for a path of span names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanId(pub(crate) u16);

pub(crate) fn prepare() {
    THREAD_NAMES.get_or_init(|| Interner::new(MAX_THREAD_NAMES, MAX_THREAD_NAMES * 17));
    SPAN_PATHS.get_or_init(|| Interner::new(MAX_SPAN_PATHS, MAX_SPAN_PATHS * (MAX_NAME_BYTES + 1)));
}

/// Threads name themselves as they start, so the name is asked for often at first, and seldom after.
pub(crate) fn current_thread() -> ThreadId {
    let (known, calls) = THREAD.get();
    let thread = if calls < 32 || calls % 64 == 0 { ask_thread_name() } else { known };
    THREAD.set((thread, calls.wrapping_add(1)));
    thread
}

/// Safe in a signal handler.
pub(crate) fn ask_thread_name() -> ThreadId {
    let mut name = [0_u8; 16];
    // SAFETY: `PR_GET_NAME` writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    intern(&THREAD_NAMES, 0, name).map_or(ThreadId::OTHER, ThreadId)
}

pub(crate) fn current_span() -> SpanId {
    SPAN.get()
}

/// Says whether this thread now works for heaplens, whose blocks are not tracked. Gives what it was before.
pub fn set_own_work(is_own: bool) -> bool {
    IS_OWN.replace(is_own)
}

pub(crate) fn is_own_work() -> bool {
    IS_OWN.get()
}

impl ThreadId {
    /// Stands for the names that found the table full.
    pub(crate) const OTHER: Self = Self(0);

    /// The bytes of the name. `None` if it found the table full.
    pub fn name(self) -> Option<impl Iterator<Item = u8>> {
        read(&THREAD_NAMES, self.0).map(|(_, name)| name)
    }
}

impl SpanId {
    /// Outside any span.
    pub const NONE: Self = Self(0);
    /// Stands for the paths that found the table full.
    pub const OTHER: Self = Self(u16::MAX);

    /// This path, with `name` added at its inner end.
    pub fn child(self, name: &str) -> Self {
        let name = &name.as_bytes()[..name.len().min(MAX_NAME_BYTES)];
        intern(&SPAN_PATHS, self.0, name).map_or(Self::OTHER, Self)
    }

    /// Tags what this thread allocates from now on.
    pub fn make_current(self) {
        SPAN.set(self);
    }

    /// The path around the innermost span, and the bytes of that span's name. `None` for [`Self::NONE`] and
    /// [`Self::OTHER`].
    pub fn split_last(self) -> Option<(Self, impl Iterator<Item = u8>)> {
        let (parent, name) = (self != Self::OTHER).then(|| read(&SPAN_PATHS, self.0))??;
        Some((Self(parent), name))
    }
}

/// A member's words are its parent, then the bytes of its name.
fn intern(names: &OnceLock<Option<Interner>>, parent: u16, name: &[u8]) -> Option<u16> {
    let pack = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let key = name.chunks(8).fold(mix(parent.into()), |hash, chunk| mix(hash ^ pack(chunk)));
    let word = |index: usize| Some(index.checked_sub(1).map_or(parent.into(), |index| name[index].into()));
    names.get()?.as_ref()?.find_or_add(key, (0..name.len() + 1).map(word)).map(|id| id as u16)
}

fn read(names: &'static OnceLock<Option<Interner>>, id: u16) -> Option<(u16, impl Iterator<Item = u8>)> {
    let mut words = names.get()?.as_ref()?.words(id.into());
    Some((words.next()? as u16, words.map(|word| word as u8)))
}

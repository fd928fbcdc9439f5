//! The current thread's name and span path, as small numbers that a hook can read.

use std::cell::Cell;
use std::sync::OnceLock;

use super::interner::Interner;
use super::mix;

const MAX_THREAD_NAMES: usize = 1 << 10;
const MAX_SPAN_PATHS: usize = 1 << 12;
const MAX_NAME_BYTES: usize = 100;

static THREAD_NAMES: OnceLock<Option<Interner>> = OnceLock::new();
static SPAN_PATHS: OnceLock<Option<Interner>> = OnceLock::new();

thread_local! {
    static THREAD: Cell<(ThreadId, u32)> = const { Cell::new((ThreadId::OTHER, 0)) };
    static SPAN: Cell<SpanId> = const { Cell::new(SpanId::NONE) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ThreadId(pub(super) u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpanId(pub(super) u16);

pub(super) fn prepare() {
    THREAD_NAMES.get_or_init(|| Interner::new(MAX_THREAD_NAMES, MAX_THREAD_NAMES * 17));
    SPAN_PATHS.get_or_init(|| Interner::new(MAX_SPAN_PATHS, MAX_SPAN_PATHS * (MAX_NAME_BYTES + 1)));
}

/// Threads name themselves as they start, so the name is asked for often at first, and seldom after.
pub(super) fn current_thread() -> ThreadId {
    let (known, calls) = THREAD.get();
    let thread = if calls < 32 || calls % 64 == 0 { ask_thread_name() } else { known };
    THREAD.set((thread, calls.wrapping_add(1)));
    thread
}

/// Safe in a signal handler.
pub(super) fn ask_thread_name() -> ThreadId {
    let mut name = [0_u8; 16];
    // SAFETY: `PR_GET_NAME` writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    intern(&THREAD_NAMES, 0, name).map_or(ThreadId::OTHER, ThreadId)
}

pub(super) fn current_span() -> SpanId {
    SPAN.get()
}

impl ThreadId {
    /// Stands for the names that found no room.
    pub(super) const OTHER: Self = Self(0);

    pub(crate) fn name(self) -> String {
        read(&THREAD_NAMES, self.0).map_or_else(|| "[other threads]".to_owned(), |(_, name)| name)
    }
}

impl SpanId {
    pub(crate) const NONE: Self = Self(0);
    /// Stands for the paths that found no room.
    const OTHER: Self = Self(u16::MAX);

    #[cfg(feature = "tracing")]
    pub(crate) fn child(self, name: &str) -> Self {
        let name = &name.as_bytes()[..name.len().min(MAX_NAME_BYTES)];
        intern(&SPAN_PATHS, self.0, name).map_or(Self::OTHER, Self)
    }

    #[cfg(feature = "tracing")]
    pub(crate) fn make_current(self) {
        SPAN.set(self);
    }

    /// Outermost first.
    pub(crate) fn names(self) -> Vec<String> {
        if self == Self::OTHER {
            return vec!["[other spans]".to_owned()];
        }
        let Some((parent, name)) = read(&SPAN_PATHS, self.0) else { return Vec::new() };
        let mut names = Self(parent).names();
        names.push(name);
        names
    }
}

/// A member's words are its parent, then the bytes of its name.
fn intern(names: &OnceLock<Option<Interner>>, parent: u16, name: &[u8]) -> Option<u16> {
    let pack = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let key = name.chunks(8).fold(mix(parent.into()), |hash, chunk| mix(hash ^ pack(chunk)));
    let word = |index: usize| Some(index.checked_sub(1).map_or(parent.into(), |index| name[index].into()));
    names.get()?.as_ref()?.find_or_add(key, (0..name.len() + 1).map(word)).map(|id| id as u16)
}

fn read(names: &OnceLock<Option<Interner>>, id: u16) -> Option<(u16, String)> {
    let mut words = names.get()?.as_ref()?.words(id.into());
    let parent = words.next()? as u16;
    let bytes: Vec<u8> = words.map(|word| word as u8).collect();
    Some((parent, String::from_utf8_lossy(&bytes).into_owned()))
}

//! The memory outside the heap, where paths begin.

use std::sync::Arc;

use super::{Hidden, HiddenRange};

#[derive(Default)]
pub(crate) struct Roots {
    /// All the writable memory that is neither the allocator's nor heaplens' own. In order, and apart.
    pub(crate) areas: Vec<Root>,
    pub(crate) registers: Vec<Registers>,
    /// How many of the application's threads did not give all their registers.
    pub(crate) unread_threads: usize,
    /// The executable mappings, in order.
    pub(crate) code: Vec<HiddenRange>,
    /// The read-only data of the program and its libraries, where vtables are. In order.
    pub(crate) constants: Vec<HiddenRange>,
}

#[derive(Clone, Debug)]
pub(crate) struct Root {
    /// Both ends are multiples of eight.
    pub(crate) range: HiddenRange,
    pub(crate) kind: RootKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RootKind {
    /// The data of the program or of a library.
    Statics,
    /// With `program_offset`, they are the program's own, and the area begins so far into them.
    ThreadLocals { thread: Arc<str>, program_offset: Option<u64> },
    /// The frames that are in use.
    Stack { thread: Arc<str> },
    /// Below a thread's stack pointer.
    DeadStack,
    /// Such as another allocator's heap, or a coroutine's stack.
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Registers {
    pub(crate) thread: Arc<str>,
    pub(crate) values: Vec<Hidden>,
}

/// Which threads are sent a signal, to learn their registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interrupt {
    /// Those that are not in a system call, and so have no other way to show their stack pointer.
    Running,
    /// Also those that wait on a futex or in `epoll_wait`, which must expect to wake early anyway.
    Tolerant,
    /// Also those that sleep, or whose call the kernel restarts. Any other call would fail with `EINTR`.
    All,
}

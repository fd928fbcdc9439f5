//! A simulated service's history, and what is true of it.

pub(crate) struct Service {
    /// Root first, as in `shop::main;shop::serve;shop::keep`.
    pub(crate) stacks: Vec<String>,
    /// Bytes between samples.
    pub(crate) interval: u64,
    /// Every 5 s for the first minute, then spaced by a twelfth of the age, up to 30 s.
    pub(crate) snapshots: Vec<Snapshot>,
    /// Seconds until a careful person could tell the healthy parts from a leak. An earlier alarm is not counted.
    pub(crate) warm_up: f64,
    pub(crate) leak: Option<Leak>,
}

/// The six fields from `live_heap` on are resident bytes. Their sum counts against the limit.
pub(crate) struct Snapshot {
    pub(crate) time: f64,
    /// For each stack, objects and bytes as a sampling profiler estimates them.
    pub(crate) stacks: Vec<(u64, u64)>,
    /// The allocator's exact count, touched or not.
    pub(crate) allocated: u64,
    pub(crate) live_heap: u64,
    pub(crate) fragmentation: u64,
    pub(crate) freed_not_returned: u64,
    pub(crate) outside: u64,
    pub(crate) other_processes: u64,
    pub(crate) kernel: u64,
}

pub(crate) struct Leak {
    pub(crate) begins: f64,
    /// Any of these is a right answer: a function, or the key of a part.
    pub(crate) culprits: Vec<String>,
}

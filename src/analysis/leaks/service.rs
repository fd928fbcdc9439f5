//! What a generator of histories gives: a service's snapshots, and the truth about them.

pub(super) struct Service {
    /// Root first, as `shop::main;shop::keep`.
    pub(super) stacks: Vec<String>,
    /// The mean number of bytes between samples.
    pub(super) interval: u64,
    pub(super) snapshots: Vec<Snapshot>,
    /// Seconds until one could know that it is healthy. An earlier alarm is not counted.
    pub(super) warm_up: f64,
    pub(super) leak: Option<Leak>,
}

pub(super) struct Snapshot {
    pub(super) time: f64,
    /// For each stack, the estimated objects and bytes.
    pub(super) stacks: Vec<(u64, u64)>,
    /// The allocator's exact count, written to or not.
    pub(super) allocated: u64,
    /// These are resident. Their sum counts against the limit.
    pub(super) live_heap: u64,
    pub(super) fragmentation: u64,
    pub(super) freed_not_returned: u64,
    pub(super) outside: u64,
    pub(super) other_processes: u64,
    pub(super) kernel: u64,
}

pub(super) struct Leak {
    pub(super) begins: f64,
    /// Each is a right answer: a function, or the key of a part of memory.
    pub(super) culprits: Vec<String>,
}

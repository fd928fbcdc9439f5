//! Which process a profile is of.

/// One program in one process. PIDs alone repeat, above all in containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ProcessId {
    pub(crate) pid: u32,
    pub(crate) random: u64,
}

/// Heap profiles with equal identities are snapshots of one heap, and can be subtracted sample by sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) process: ProcessId,
    /// Changes whenever the samples are cleared.
    pub(crate) generation: u64,
}

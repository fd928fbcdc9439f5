//! `own` where there is no jemalloc, and so nothing to keep apart.

pub(crate) struct OwnWork;

impl OwnWork {
    pub(crate) fn begin() -> Self {
        Self
    }
}

pub(crate) fn release_memory() {}

pub(crate) fn decline_signals() {}

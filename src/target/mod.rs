//! A process that is being profiled: what can be asked of one, and the answers for this process.
//!
//! A target gives addresses and numbers. Names, history and the memory budget are the monitor's.

mod arena_guard;
mod binary_check;
mod capabilities;
#[cfg(test)]
pub(crate) mod fake;
#[cfg(profiling)]
pub(crate) mod inspect;
#[cfg_attr(not(profiling), path = "unsupported.rs")]
pub(crate) mod local;
mod mappings;
pub(crate) mod procfs;
mod program_kind;
#[cfg(profiling)]
pub(crate) mod records;
mod threads;
mod tracked;

pub(crate) use self::arena_guard::ArenaGuard;
pub(crate) use self::binary_check::{check_build_id, check_names};
pub(crate) use self::capabilities::{
    AllocatorStats, Cpu, CpuRecording, Heap, Sampling, Scanning, Scope, Statistics, Target, Tracking,
};
pub(crate) use self::local::{ThisProcess, own};
pub(crate) use self::mappings::Mappings;
pub(crate) use self::program_kind::ProgramKind;
pub(crate) use self::threads::spawn_own_thread;
pub(crate) use self::tracked::{AGE_LABEL, Growth, GrowthReports, Holding, TrackedBlocks, TrackingOptions};

//! What an agent tells of itself and of the allocator when it starts. agent/allocator.c writes these.

use std::ops::Range;

use crate::analysis::breakdown::{Allocator, Tuning};
use crate::scan::heap_map::jemalloc::SizeClasses;

#[derive(Clone)]
pub(super) struct Facts {
    pub(super) agent: Range<u64>,
    /// The address of the table of the recorder's own stacks.
    pub(super) side_stacks: u64,
    pub(super) allocator: Allocator,
    /// False if some of the allocator's callers could not be led to the recorder.
    pub(super) is_hooked: bool,
    pub(super) glibc_version: String,
    pub(super) jemalloc: Option<JemallocFacts>,
}

#[derive(Clone)]
pub(super) struct JemallocFacts {
    /// The program or library that has it.
    pub(super) module: Range<u64>,
    /// An address inside the record of the first arena.
    pub(super) in_first_arena: u64,
    /// The addresses and sizes of two live blocks in that arena.
    pub(super) probes: [(u64, u64); 2],
    pub(super) classes: SizeClasses,
    pub(super) tuning: Tuning,
}

impl Facts {
    pub(super) fn read(side_stacks: u64, words: &[u64]) -> Option<Self> {
        let (&[agent_start, agent_end, kind, version, module_start, module_end], rest) =
            words.split_first_chunk()?;
        let (&[in_first_arena, small, large, page, pads], rest) = rest.split_first_chunk()?;
        let (&[arenas, has_background_thread, decay_ms, max_cached_size], classes) =
            rest.split_first_chunk()?;
        let pads_large_blocks = pads != 0;
        let jemalloc = (in_first_arena != 0).then(|| JemallocFacts {
            module: module_start..module_end,
            in_first_arena,
            probes: [(small, 16), (large, page.wrapping_mul(5))],
            classes: SizeClasses {
                page,
                small: classes.iter().map(|class| (class >> 32, *class as u16 as u32)).collect(),
                pads_large_blocks,
            },
            tuning: Tuning {
                variable: "MALLOC_CONF",
                arenas,
                has_background_thread: has_background_thread != 0,
                decay_ms: decay_ms as i64,
                max_cached_size,
                pads_large_blocks,
                ..Tuning::default()
            },
        });
        let allocator = match kind {
            1 => Allocator::Glibc,
            2 => Allocator::Jemalloc,
            3 => Allocator::Mimalloc,
            _ => Allocator::Unknown,
        };
        let glibc_version = String::from_utf8_lossy(&version.to_le_bytes()).trim_end_matches('\0').to_owned();
        Some(Self {
            agent: agent_start..agent_end,
            side_stacks,
            allocator,
            is_hooked: kind != 4,
            glibc_version,
            jemalloc,
        })
    }
}

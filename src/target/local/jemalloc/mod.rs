//! jemalloc behind the recorder. Its `prof.active` and its interval steer whichever sampler runs, so its options
//! and an application's own calls keep their effect.

pub(crate) mod allocator;
mod controls;
mod hooks;
mod self_check;
mod statistics;
mod switch;

use std::ffi::c_uint;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use heaplens_recorder::ledger;
use heaplens_recorder::sampler::{self, Host, Settings};

use super::backend::{ADD_THE_MACRO, Backend, Feed, SlabSlots, ThreadState};
use crate::analysis::breakdown::{Allocator, SizeClass};
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::target::procfs::AddressSpace;
use crate::target::{AllocatorStats, Sampling};

/// Below this much, a process that is still starting has most likely not been sampled.
const STARTUP_BYTES: u64 = 1 << 20;
/// The address space that the server's connections take, which are answered even when the process can map no more.
const ROOM_FOR_REFUSALS: usize = (4 << 20) + AddressSpace::FOR_LARGE_PAGES as usize;

pub(super) struct Jemalloc {
    is_declared: bool,
    feed: Feed,
    /// No live sample is older than the hooks any more.
    was_reset: AtomicBool,
    own_arena: OnceLock<Option<c_uint>>,
    mapped_ahead: Once,
}

impl Jemalloc {
    /// `is_declared` says that the macro calls this, before `main`. `unwinds` offers our unwinder to jemalloc's
    /// sampler.
    pub(super) fn start(is_declared: bool, unwinds: bool) -> Self {
        let feed =
            if controls::can_sample() { Self::start_sampler(is_declared, unwinds) } else { Feed::Nothing };
        Self {
            is_declared,
            feed,
            was_reset: AtomicBool::new(false),
            own_arena: OnceLock::new(),
            mapped_ahead: Once::new(),
        }
    }

    fn start_sampler(is_declared: bool, unwinds: bool) -> Feed {
        let is_unsampled = if controls::is_sampling() {
            is_declared && controls::bytes_allocated_by_this_thread() < STARTUP_BYTES
        } else {
            is_declared && !controls::started_sampling()
        };
        let settings = read_settings();
        if unwinds {
            hooks::install_unwinder();
        }
        if is_declared && !controls::is_unprefixed() {
            if controls::writes_dumps() {
                controls::sample_new_threads();
                controls::sample_this_thread(true);
            }
            let host = Host { usable_size: allocator::usable_size, settings: Some(read_settings) };
            #[allow(unsafe_code)]
            // SAFETY: the macro has made jemalloc the allocator behind the wrapper.
            unsafe {
                sampler::start(host, settings)
            };
            Feed::Wrapper
        } else if !hooks::install_ledger() {
            Feed::Nothing
        } else if is_unsampled {
            Feed::Hooks
        } else {
            Feed::LateHooks
        }
    }
}

fn read_settings() -> Settings {
    Settings { is_active: controls::is_sampling(), interval: controls::interval() }
}

impl Backend for Jemalloc {
    fn obstacle(&self) -> Option<Finding> {
        self_check::obstacle(self.is_declared)
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = self_check::shortcomings();
        if controls::can_sample() && self.feed != Feed::Wrapper {
            let (why, fix) = if self.is_declared {
                let fix = "If you can do without seeing C's malloc, turn off the features that make jemalloc replace it.";
                ("jemalloc is also C's malloc here", fix)
            } else {
                ("The program declares jemalloc itself", ADD_THE_MACRO)
            };
            let cause = format!(
                "{why}, so jemalloc's own sampler is in use: it costs more, and may misjudge what short-lived \
                 threads allocate."
            );
            findings.push(Finding::new(Severity::Hint, cause, fix));
        }
        if controls::can_sample() && !self.is_declared && self.feed() != Feed::Hooks {
            let cause = "heaplens did not see this process from its start, so live memory is read from jemalloc's dump: \
                         slower, without spans, and with odd large blocks counted up to 25% high.";
            findings.push(Finding::new(Severity::Hint, cause, ADD_THE_MACRO));
        }
        findings
    }

    fn allocator(&self) -> Allocator {
        Allocator::Jemalloc
    }

    fn feed(&self) -> Feed {
        if self.feed == Feed::LateHooks && self.was_reset.load(Ordering::Relaxed) {
            Feed::Hooks
        } else {
            self.feed
        }
    }

    fn sampling(&self) -> Sampling {
        sampler::follow_host();
        Sampling { active: controls::is_sampling(), interval: controls::interval() }
    }

    fn set_active(&self, is_active: bool) -> Result<()> {
        switch::set_sampling(is_active)?;
        sampler::set(read_settings());
        Ok(())
    }

    fn reset(&self, interval: u64) -> Result<()> {
        controls::reset_samples(interval).map_err(|cause| Error::io("clear jemalloc's samples", &cause))?;
        sampler::set(read_settings());
        ledger::clear();
        self.was_reset.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn statistics(&self) -> Option<Result<AllocatorStats>> {
        Some(
            statistics::read(self.own_arena())
                .map_err(|cause| Error::io("read jemalloc's statistics", &cause)),
        )
    }

    fn size_classes(&self) -> Vec<SizeClass> {
        statistics::size_classes()
    }

    /// jemalloc's own sampler gives its samples pages of their own.
    fn slab_slots(&self) -> Option<SlabSlots> {
        (self.feed == Feed::Wrapper && controls::can_count_slots()).then_some(controls::slab_slots)
    }

    fn live_bytes(&self) -> Option<u64> {
        let stats = matches!(self.feed(), Feed::Wrapper | Feed::Hooks).then(|| self.statistics())??.ok()?;
        Some(stats.held_by_application())
    }

    fn fix_for_wrong_total(&self) -> &'static str {
        if self.feed == Feed::Wrapper {
            "Look for code that calls jemalloc itself, or that had sampling off for a while. With the `unprefixed` \
             feature, every block of jemalloc's is seen."
        } else {
            "jemalloc's sampler misjudges short-lived threads: use a pool of threads, or `heaplens::allocator!();` \
             on a jemalloc that does not replace C's malloc."
        }
    }

    fn samples_too(&self) -> bool {
        controls::samples_new_threads()
    }

    fn better_dump(&self) -> Option<Result<Vec<u8>>> {
        let action = "take jemalloc's dump (it needs /proc, two spare descriptors and some memory)";
        matches!(self.feed(), Feed::LateHooks | Feed::Nothing)
            .then(|| controls::dump().map_err(|cause| Error::io(action, &cause)))
    }

    fn wants_cumulative_dumps(&self) -> bool {
        controls::keeps_every_stack()
    }

    fn own_arena(&self) -> Option<c_uint> {
        *self.own_arena.get_or_init(controls::create_arena)
    }

    fn begin_own_work(&self, is_for_good: bool) -> ThreadState {
        let was_sampled = controls::sample_this_thread(false);
        let arena = self.own_arena().filter(|_| is_for_good || !controls::has_arena_per_cpu());
        if is_for_good && let Some(arena) = arena {
            self.mapped_ahead.call_once(|| controls::map_ahead(arena, ROOM_FOR_REFUSALS));
        }
        ThreadState { was_sampled, arena: arena.and_then(controls::use_arena) }
    }

    fn end_own_work(&self, before: ThreadState) {
        before.arena.map(controls::use_arena);
        before.was_sampled.map(controls::sample_this_thread);
    }

    fn release_memory(&self) {
        if let Some(arena) = self.own_arena() {
            controls::purge(arena);
        }
    }
}

//! Any other allocator behind the recorder, as `allocator!(A)` declares it.
#![allow(unsafe_code)]

use std::alloc::Layout;

use heaplens_recorder::ledger;
use heaplens_recorder::sampler::{self, Host, Settings};

use super::backend::{Backend, Feed};
use crate::analysis::breakdown::Allocator;
use crate::error::Result;
use crate::finding::{Finding, Severity};
use crate::target::Sampling;
use crate::target::records::options::parse_options;

/// The same settings mean the same on every allocator. `MALLOC_CONF` is left to whatever jemalloc may be C's `malloc`.
const VARIABLE: &str = "_RJEM_MALLOC_CONF";

pub(super) enum OtherAllocator {
    Sampled(Allocator),
    SwitchedOff(Allocator),
    /// Where there is no jemalloc, `allocator!()` does nothing.
    #[cfg(not(jemalloc))]
    Undeclared,
}

impl OtherAllocator {
    pub(super) fn start(allocator: Allocator, usable_size: unsafe fn(*mut u8, Layout) -> usize) -> Self {
        let Some(settings) = parse_options(&std::env::var(VARIABLE).unwrap_or_default()) else {
            return Self::SwitchedOff(allocator);
        };
        // SAFETY: only the macro leads here, with the function for the allocator that it has put behind the wrapper.
        unsafe { sampler::start(Host { usable_size, settings: None }, settings) };
        Self::Sampled(allocator)
    }
}

impl Backend for OtherAllocator {
    fn obstacle(&self) -> Option<Finding> {
        let (cause, fix) = match self {
            Self::Sampled(_) => return None,
            Self::SwitchedOff(_) => (
                "The program started with profiling off.",
                format!("Take prof:false out of {VARIABLE}, and restart."),
            ),
            #[cfg(not(jemalloc))]
            Self::Undeclared => (
                "On musl, heaplens brings no allocator of its own.",
                "Name one in the program's main.rs, as in `heaplens::allocator!(std::alloc::System);`."
                    .to_owned(),
            ),
        };
        Some(Finding::new(Severity::Error, cause, fix))
    }

    fn findings(&self) -> Vec<Finding> {
        let is_misplaced = std::env::var_os(VARIABLE).is_none()
            && std::env::var("MALLOC_CONF").is_ok_and(|options| options.contains("prof"));
        let cause = "MALLOC_CONF is set, and heaplens does not read it here.";
        Vec::from_iter(
            is_misplaced
                .then(|| Finding::new(Severity::Warning, cause, format!("Put those options in {VARIABLE}."))),
        )
    }

    fn allocator(&self) -> Allocator {
        match *self {
            #[cfg(target_env = "gnu")]
            Self::Sampled(Allocator::Glibc) | Self::SwitchedOff(Allocator::Glibc)
                if !super::glibc::serves_malloc() =>
            {
                Allocator::Unknown
            }
            Self::Sampled(allocator) | Self::SwitchedOff(allocator) => allocator,
            #[cfg(not(jemalloc))]
            Self::Undeclared => Allocator::Unknown,
        }
    }

    fn feed(&self) -> Feed {
        if matches!(self, Self::Sampled(_)) { Feed::Wrapper } else { Feed::Nothing }
    }

    fn sampling(&self) -> Sampling {
        let Settings { is_active, interval } = sampler::settings();
        Sampling { active: is_active, interval }
    }

    fn set_active(&self, is_active: bool) -> Result<()> {
        sampler::set(Settings { is_active, ..sampler::settings() });
        Ok(())
    }

    fn reset(&self, interval: u64) -> Result<()> {
        sampler::set(Settings { interval, ..sampler::settings() });
        ledger::clear();
        Ok(())
    }
}

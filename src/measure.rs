//! Exact figures for one piece of work, for tests.

use std::fmt;
use std::sync::Arc;

use crate::analysis::ranking::{RankedSite, SiteOptions};
use crate::error::Error;
use crate::monitor::Monitor;
use crate::profile::{Profile, View, ViewOptions};
use crate::snapshot::Site;
use crate::target::local::meter;
use crate::target::own::OwnWork;
use crate::units::format_bytes;

const SITES_DISPLAYED: usize = 5;

/// What a piece of work did to the heap. [`measure`] gives it. It displays with the lines that allocated most.
#[derive(Clone)]
#[non_exhaustive]
pub struct Usage {
    /// What it allocated, and was still live when it returned. Its result is part of that.
    pub leaked: Amount,
    /// The most of its blocks' bytes that were live at once.
    pub peak: Amount,
    /// All that it allocated. Each `realloc` counts as a new block.
    pub allocated: Amount,
}

/// Some blocks, and where they came from. It displays with the lines that allocated most.
///
/// If the work could not be measured, both numbers are `u64::MAX`, so that no upper bound holds. It then displays why.
#[derive(Clone)]
pub struct Amount {
    /// As they were asked for, before the allocator rounds them up.
    pub bytes: u64,
    /// How many allocations.
    pub blocks: u64,
    what: &'static str,
    metric: &'static str,
    /// Names are looked up only when they are asked for.
    stacks: Result<Arc<Profile>, Error>,
}

/// Runs `work`, and counts exactly what it allocates: on this thread, and on the threads that it starts.
///
/// Other threads are not counted, so tests may run in parallel. A free counts on any thread. For async work, build
/// the runtime inside `work`.
///
/// ```
/// heaplens::allocator!();
///
/// fn main() {
///     let (length, usage) = heaplens::measure(|| std::hint::black_box(vec![0_u8; 1000]).len());
///     assert_eq!((length, usage.peak.bytes, usage.allocated.blocks), (1000, 1000, 1));
///     usage.leaked.assert_at_most(0);
/// }
/// ```
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    let (value, profiles) = meter(work);
    let _own = OwnWork::begin();
    let [whole, peak] = match profiles {
        Ok(profiles) => profiles.map(|profile| Ok(Arc::new(profile))),
        Err(error) => [Err(error.clone()), Err(error)],
    };
    let usage = Usage {
        leaked: Amount::new("leaked", ["inuse_space", "inuse_objects"], whole.clone()),
        peak: Amount::new("at the peak", ["inuse_space", "inuse_objects"], peak),
        allocated: Amount::new("allocated", ["alloc_space", "alloc_objects"], whole),
    };
    (value, usage)
}

impl Amount {
    fn new(what: &'static str, metrics: [&'static str; 2], stacks: Result<Arc<Profile>, Error>) -> Self {
        let total = |metric| {
            let stacks = stacks.as_ref().ok()?;
            u64::try_from(stacks.total(stacks.metric_index(metric)?)).ok()
        };
        let [bytes, blocks] = metrics.map(|metric| total(metric).unwrap_or(u64::MAX));
        Self { bytes, blocks, what, metric: metrics[0], stacks }
    }

    /// Up to `count` lines, those with the most bytes first. The first call reads the program's debug info.
    pub fn top(&self, count: usize) -> Vec<Site> {
        let _own = OwnWork::begin();
        let Ok(stacks) = &self.stacks else { return Vec::new() };
        let (profiler, mut stacks) = (&Monitor::of_this_process().profiler, Profile::clone(stacks));
        // Without mappings, the sites still have their sizes.
        let _ = profiler.stamp(&mut stacks);
        profiler.symbolize_at_once(&mut stacks);
        let options = ViewOptions { metric: Some(self.metric.to_owned()), ..ViewOptions::default() };
        let ranked = View::consuming(stacks, &options).map(|view| {
            RankedSite::all(&view, None, &SiteOptions { by_line: true, ..SiteOptions::default() })
        });
        ranked.iter().flatten().take(count).map(|site| Site { margin: 0, ..Site::of(site) }).collect()
    }

    /// An assertion, whose message says where the bytes came from.
    ///
    /// # Panics
    /// There are more than `bytes`.
    #[track_caller]
    pub fn assert_at_most(&self, bytes: u64) {
        assert!(self.bytes <= bytes, "expected at most {bytes} bytes: {self}");
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Err(error) = &self.stacks {
            return write!(f, "nothing is known of the bytes {}. {error}", self.what);
        }
        let Self { bytes, blocks, what, .. } = *self;
        write!(f, "{bytes} bytes {what}, in {blocks} {}", if blocks == 1 { "block" } else { "blocks" })?;
        let sites = if bytes == 0 { Vec::new() } else { self.top(usize::MAX) };
        for site in sites.iter().take(SITES_DISPLAYED) {
            write!(f, "\n  {site}")?;
        }
        let rest: i64 = sites.iter().skip(SITES_DISPLAYED).map(|site| site.bytes).sum();
        if rest > 0 { write!(f, "\n  {} on other lines", format_bytes(rest)) } else { Ok(()) }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.leaked.stacks {
            Ok(_) => write!(f, "{}\n{}\n{}", self.leaked, self.peak, self.allocated),
            Err(error) => write!(f, "{error}"),
        }
    }
}

// An assertion's message often has `{usage:?}`, so that must say where too.
impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

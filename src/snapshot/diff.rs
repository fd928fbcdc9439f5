//! What changed between two snapshots.

use std::fmt;

use super::heap::{FlamegraphOptions, Snapshot};
use super::sites::Site;
use crate::analysis::ranking::{Amount, RankedSite, SiteOptions};
use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::profile::{NoteKind, Profile, ViewOptions};
use crate::target::own::OwnWork;
use crate::units::format_bytes;

const SITES_DISPLAYED: usize = 10;

/// The change in live bytes between two snapshots. [`Snapshot::diff`] gives it.
///
/// It displays as the total and the largest changes, one to a line, for the message of an assertion.
#[derive(Clone)]
pub struct Diff {
    change: Snapshot,
    total: Amount,
    /// The greatest change first.
    sites: Vec<Site>,
}

impl Snapshot {
    /// What has grown and what has been released since `earlier`, on every thread of the process.
    ///
    /// ```
    /// heaplens::allocator!();
    ///
    /// fn main() -> Result<(), heaplens::Error> {
    ///     let before = heaplens::snapshot()?;
    ///     drop(std::hint::black_box(vec![1_u8; 64 << 20]));
    ///     let diff = heaplens::snapshot()?.diff(&before)?;
    ///     assert!(diff.total() < 10 << 20, "{diff}");
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// The two do not compare: sampling was switched in between, or one lacks stacks. Or too little memory is left.
    pub fn diff(&self, earlier: &Self) -> Result<Diff, Error> {
        let _own = OwnWork::begin();
        let profiler = &Monitor::of_this_process().profiler;
        let _work = profiler.budget.take_turn();
        check_comparable(&earlier.0, &self.0)?;
        profiler.check_budget_for_profile()?;
        // A comparison holds both twice over, so each gets a quarter of what one profile would.
        let max_size = profiler.max_profile_size().map(|bytes| bytes / 4);
        let [before, after] = [&earlier.0, &self.0]
            .map(|heap| max_size.and_then(|bytes| heap.cut_to_size(bytes)).unwrap_or_else(|| heap.clone()));
        let change = Profile::diff(&before, &after)?;
        let (view, options) = (ViewOptions::default(), SiteOptions::default());
        let (total, sites) =
            RankedSite::changes([before, after], change.choose_metric(None)?, &view, &options)?;
        Ok(Diff { change: Self(change), total, sites: sites.iter().map(Site::of).collect() })
    }
}

fn check_comparable(before: &Profile, after: &Profile) -> Result<()> {
    // A forked child keeps its parent's samples, so only the generation counts.
    let generation = |heap: &Profile| heap.identity.map(|identity| identity.generation);
    if generation(before) != generation(after) || before.period != after.period {
        return Err(Error::unavailable("the samples were cleared between the two snapshots")
            .with_fix("take both after sampling was last switched"));
    }
    let loss = before.notes.iter().chain(&after.notes).find(|note| note.kind == NoteKind::LostStacks);
    loss.map_or(Ok(()), |loss| Err(Error::unavailable(loss.text.clone())))
}

impl Diff {
    /// By how many bytes the heap grew. It is negative if the heap shrank.
    pub fn total(&self) -> i64 {
        self.total.change()
    }

    /// Half the width of the 95% interval of [`total`](Self::total). A smaller change may be only sampling noise.
    pub fn margin(&self) -> u64 {
        self.total.margin().unwrap_or(0).unsigned_abs()
    }

    /// Up to `count` functions, the greatest growth or release first.
    pub fn top(&self, count: usize) -> Vec<Site> {
        let _own = OwnWork::begin();
        self.sites.iter().take(count).cloned().collect()
    }

    /// A flamegraph of the change, as `heaplens diff -o` draws it.
    ///
    /// # Errors
    /// As for [`Snapshot::svg`].
    pub fn svg(&self, options: &FlamegraphOptions) -> Result<String, Error> {
        self.change.svg(options)
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.total() < 0 { "shrank" } else { "grew" };
        write!(
            f,
            "The heap {verb} by {} ± {}.",
            format_bytes(self.total().unsigned_abs()),
            format_bytes(self.margin())
        )?;
        for site in self.sites.iter().take(SITES_DISPLAYED) {
            write!(f, "\n  {}{site}", if site.bytes > 0 { "+" } else { "" })?;
        }
        if self.sites.len() > SITES_DISPLAYED {
            write!(f, "\n  and {} more", self.sites.len() - SITES_DISPLAYED)?;
        }
        self.change.0.notes.iter().try_for_each(|note| write!(f, "\n{}", note.text))
    }
}

impl fmt::Debug for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sites = &self.sites[..self.sites.len().min(SITES_DISPLAYED)];
        let mut fields = f.debug_struct("Diff");
        fields
            .field("total", &self.total())
            .field("margin", &self.margin())
            .field("top", &sites)
            .finish_non_exhaustive()
    }
}

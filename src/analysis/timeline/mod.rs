//! The history and the peak in a bounded size, with names: what `/timeline` gives, and the page draws.
//!
//! # Invariants
//!
//! - A moment's rows add up to its whole heap, and a site's rows to all that is blamed on the site. Stacks that
//!   do not fit merge into one row for each site, and one for all other sites.
//! - A frame comes after its caller, and every index is in range. The command checks that in one that it reads.

mod build;
mod call_tree;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use self::build::{MAX_BYTES, Sources};
use super::leaks::LeakReport;
use super::peak::Peak;
use crate::profile::Origin;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Timeline {
    /// The Unix time of the first snapshot, if that is known.
    pub(crate) began: Option<f64>,
    /// The sampling interval; 1 if the values are exact.
    pub(crate) interval: u64,
    /// Those that have held most in a snapshot come first.
    pub(crate) sites: Vec<Site>,
    pub(crate) functions: Vec<(String, Origin)>,
    /// The call tree: each frame's caller, and its function.
    pub(crate) frames: Vec<(Option<usize>, usize)>,
    /// Each stack's innermost frame, and its site.
    pub(crate) rows: Vec<(usize, Option<usize>)>,
    /// Oldest first.
    pub(crate) snapshots: Vec<Moment>,
    pub(crate) peak: Option<PeakMoment>,
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) function: String,
    /// `file:line` of its largest stack.
    pub(crate) location: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Moment {
    /// From the first snapshot, in the unit of the verdict.
    pub(crate) at: f64,
    /// For each row.
    pub(crate) bytes: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PeakMoment {
    #[serde(flatten)]
    pub(crate) peak: Peak,
    pub(crate) heap: Moment,
}

impl Moment {
    pub(crate) fn total(&self) -> u64 {
        self.bytes.iter().fold(0, |sum, bytes| bytes.saturating_add(sum))
    }
}

impl Timeline {
    /// What each site held.
    pub(crate) fn by_site(&self, moment: &Moment) -> Vec<u64> {
        let mut sums = vec![0_u64; self.sites.len()];
        for (&(_, site), &bytes) in self.rows.iter().zip(&moment.bytes) {
            if let Some(site) = site {
                sums[site] = sums[site].saturating_add(bytes);
            }
        }
        sums
    }

    /// Drops the snapshots that were taken after `report`, so that one chart can show both.
    pub(crate) fn ending_with(mut self, report: Option<&LeakReport>) -> Self {
        if let Some(last) = report.and_then(|report| report.history.last()) {
            // Both are rounded to milliseconds.
            self.snapshots.retain(|snapshot| snapshot.at < last.at + 0.002);
        }
        self
    }
}

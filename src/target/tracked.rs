//! What exact tracking is asked, and what it finds. Profiles here have addresses, and no names.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::profile::Profile;

/// The label that holds how old a sample's blocks are.
pub(crate) const AGE_LABEL: &str = "age";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TrackingOptions {
    pub(crate) min_alloc_size: u64,
    pub(crate) backtrace_every: u64,
}

/// The tracked blocks at one moment.
pub(crate) struct TrackedBlocks {
    /// Exact, with a sample for each site and age band. Its duration is how long tracking had been on.
    pub(crate) profile: Profile,
    /// One for each of the profile's samples.
    pub(crate) holdings: Vec<Holding>,
    /// The allocations that found the table full.
    pub(crate) missed_objects: u64,
    pub(crate) missed_bytes: u64,
}

/// Some live blocks, and their ages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) bytes: u64,
    pub(crate) objects: u64,
    pub(crate) oldest_seconds: f64,
    pub(crate) newest_seconds: f64,
}

/// The sites that have grown by another `backtrace_every`.
pub(crate) struct GrowthReports {
    /// Holds their stacks and labels.
    pub(crate) profile: Profile,
    pub(crate) kept: Vec<Growth>,
    /// With those that came too fast to be kept.
    pub(crate) count: usize,
}

pub(crate) struct Growth {
    /// An index into the profile's samples.
    pub(crate) sample: usize,
    /// The site's live bytes then.
    pub(crate) bytes: u64,
    /// From the start of tracking.
    pub(crate) after: Duration,
}

impl Holding {
    pub(crate) fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.objects = self.objects.saturating_add(other.objects);
        self.oldest_seconds = self.oldest_seconds.max(other.oldest_seconds);
        self.newest_seconds = self.newest_seconds.min(other.newest_seconds);
    }
}

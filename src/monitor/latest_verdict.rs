//! The latest verdict in brief, for those who cannot wait for a new one, such as a scraper.
//!
//! `none` is a promise, so it lapses to `too-early` once it is old or the history fails. A leak stands until a new
//! verdict or a new history replaces it: near the limit, where it matters most, there may be no memory for one.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::analysis::leaks::{LeakReport, Verdict};
use crate::sync::lock;

/// Each is a series in Prometheus.
const MAX_SUSPECTS: usize = 5;

#[derive(Default)]
pub(super) struct LatestVerdict {
    /// With the time at which it was made.
    latest: Mutex<Option<(Instant, BriefVerdict)>>,
    arrived: Condvar,
}

#[derive(Clone)]
pub(crate) struct BriefVerdict {
    pub(crate) verdict: Verdict,
    /// The fastest first. A line that leaks under several spans is one entry.
    pub(crate) suspects: Vec<BriefSuspect>,
    /// How fast the limit comes nearer, in bytes a second. Zero if it does not, or if that is not known.
    pub(crate) rate: f64,
}

#[derive(Clone)]
pub(crate) struct BriefSuspect {
    pub(crate) function: String,
    pub(crate) location: Option<String>,
    pub(crate) bytes_per_second: f64,
}

impl LatestVerdict {
    pub(super) fn set(&self, now: Instant, report: &LeakReport) {
        *lock(&self.latest) = Some((now, BriefVerdict::of(report)));
        self.arrived.notify_all();
    }

    /// The history has started afresh.
    pub(super) fn clear(&self) {
        *lock(&self.latest) = None;
    }

    pub(super) fn clear_if_older(&self, now: Instant, age: Duration) {
        lock(&self.latest).take_if(|(made, _)| now.saturating_duration_since(*made) > age);
    }

    /// The history has missed a snapshot.
    pub(super) fn keep_only_a_leak(&self) {
        lock(&self.latest).take_if(|(_, brief)| brief.verdict != Verdict::Leak);
    }

    /// Returns when there is one, or after `timeout`.
    pub(super) fn wait(&self, timeout: Duration) {
        let waited = self.arrived.wait_timeout_while(lock(&self.latest), timeout, |latest| latest.is_none());
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    pub(super) fn get(&self, now: Instant, lifetime: Duration) -> BriefVerdict {
        let stands = |(made, brief): &(Instant, BriefVerdict)| {
            brief.verdict == Verdict::Leak || now.saturating_duration_since(*made) <= lifetime
        };
        let unknown = BriefVerdict { verdict: Verdict::TooEarly, suspects: Vec::new(), rate: 0.0 };
        lock(&self.latest).clone().filter(stands).map_or(unknown, |(_, brief)| brief)
    }
}

impl BriefVerdict {
    fn of(report: &LeakReport) -> Self {
        let mut suspects: Vec<BriefSuspect> = Vec::new();
        for suspect in &report.suspects {
            let (function, location) = (suspect.site.function.clone(), suspect.site.location.clone());
            let bytes_per_second = suspect.bytes_per_second.unwrap_or(0.0);
            match suspects.iter_mut().find(|known| known.function == function && known.location == location) {
                Some(known) => known.bytes_per_second += bytes_per_second,
                None => suspects.push(BriefSuspect { function, location, bytes_per_second }),
            }
        }
        suspects.sort_by(|a, b| b.bytes_per_second.total_cmp(&a.bytes_per_second));
        suspects.truncate(MAX_SUSPECTS);
        let rate = report.seconds_to_limit.map_or(0.0, |_| report.rate_towards_limit());
        Self { verdict: report.verdict, suspects, rate }
    }
}

//! The heap at its highest point, and how far sampling may have raised that.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::calendar::Utc;
use crate::profile::{Profile, sampling};
use crate::units::{format_bytes, format_duration};

/// The highest of a million independent estimates is about this many standard deviations too high.
const MAX_DEVIATIONS: f64 = 5.0;

/// What is said of a peak, on the page and with its profile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Peak {
    pub(crate) bytes: u64,
    /// How much of `bytes` may be sampling noise, in a heap that stayed near that size for long.
    pub(crate) noise: u64,
    /// Unix time.
    pub(crate) time: u64,
    pub(crate) seconds_ago: f64,
}

impl Peak {
    /// `heap` has the metrics of a live heap, and the peak's time.
    pub(crate) fn of(heap: &Profile, ago: Duration) -> Self {
        let interval = heap.period.as_ref().map_or(1, |period| period.value.max(1) as u64);
        let variance = |values: &[i64]| sampling::byte_variance(values[0] as f64, values[1] as f64, interval);
        let variance: f64 = heap.samples.iter().map(|sample| variance(sample.values)).sum();
        let bytes = heap.total(1).max(0) as u64;
        Self {
            bytes,
            noise: ((MAX_DEVIATIONS * variance.sqrt()) as u64).min(bytes),
            time: Utc::of(heap.time.unwrap_or_else(SystemTime::now)).seconds(),
            seconds_ago: ago.as_secs_f64(),
        }
    }

    /// One sentence.
    pub(crate) fn describe(&self) -> String {
        format!(
            "The heap peaked at {}, {}.",
            format_bytes(self.bytes),
            describe_time(self.seconds_ago, self.time)
        )
    }

    /// A sentence, if the noise is worth one.
    pub(crate) fn caveat(&self) -> Option<String> {
        (self.noise > self.bytes / 20).then(|| {
            format!("The highest of many estimates errs high: here, by up to {}.", format_bytes(self.noise))
        })
    }
}

/// `2 min 5 s ago (2026-03-01 14:05:09 UTC)`. The date stays true in a file that is read later.
pub(crate) fn describe_time(seconds_ago: f64, unix_time: u64) -> String {
    let ago = format_duration(Duration::from_secs((seconds_ago.round() as u64).max(1)));
    format!("{ago} ago ({})", Utc::of_seconds(unix_time))
}

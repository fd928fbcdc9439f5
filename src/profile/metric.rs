//! What a profile's values count.

use std::time::Duration;

use super::Profile;
use crate::error::{Error, Result};
use crate::units;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Metric {
    pub(crate) name: String,
    pub(crate) unit: String,
}

/// One sample was taken, on average, for every `value` of `metric`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Period {
    pub(crate) metric: Metric,
    pub(crate) value: i64,
}

impl Metric {
    pub(crate) fn new(name: &str, unit: &str) -> Self {
        Self { name: name.to_owned(), unit: unit.to_owned() }
    }

    pub(crate) fn inuse_space() -> Self {
        Self::new("inuse_space", "bytes")
    }

    /// Objects, then bytes, that are live.
    pub(crate) fn live_heap() -> Vec<Self> {
        vec![Self::new("inuse_objects", "count"), Self::inuse_space()]
    }

    /// Go's four heap metrics, in Go's order: ever allocated, then live.
    pub(crate) fn whole_heap() -> Vec<Self> {
        let mut metrics = vec![Self::new("alloc_objects", "count"), Self::new("alloc_space", "bytes")];
        metrics.extend(Self::live_heap());
        metrics
    }

    /// A value with its unit, for people.
    pub(crate) fn format(&self, value: i64) -> String {
        match self.unit.as_str() {
            "bytes" => units::format_bytes(value),
            "nanoseconds" => {
                let sign = if value < 0 { "-" } else { "" };
                format!("{sign}{}", units::format_duration(Duration::from_nanos(value.unsigned_abs())))
            }
            "count" if self.name.ends_with("objects") => format!("{} objects", units::format_count(value)),
            "count" | "" => format!("{} {}", units::format_count(value), self.name),
            unit => format!("{} {unit}", units::format_count(value)),
        }
    }
}

impl Period {
    pub(crate) fn bytes(interval: u64) -> Self {
        Self { metric: Metric::new("space", "bytes"), value: interval as i64 }
    }
}

impl Profile {
    pub(crate) fn metric_index(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.name == name)
    }

    /// As against one of CPU time.
    pub(super) fn is_of_memory(&self) -> bool {
        self.metrics.iter().all(|metric| metric.unit != "nanoseconds")
    }

    pub(super) fn metric_names(&self) -> String {
        self.metrics.iter().map(|metric| metric.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// The metric asked for; otherwise live bytes, the profile's own default, or, as in pprof, the last.
    pub(crate) fn choose_metric(&self, name: Option<&str>) -> Result<usize> {
        let Some(name) = name else {
            return self
                .metric_index("inuse_space")
                .or_else(|| self.metric_index(self.default_metric.as_deref()?))
                .or(self.metrics.len().checked_sub(1))
                .ok_or_else(|| Error::invalid_data("the profile has no metrics; take it again"));
        };
        self.metric_index(name).ok_or_else(|| {
            let is_cumulative =
                matches!(name, "alloc_space" | "alloc_objects") && self.metrics == Metric::live_heap();
            let why =
                if is_cumulative { " (jemalloc's dumps have it only with prof_accum:true)" } else { "" };
            Error::invalid_option(format!(
                "this profile has no metric {name:?}{why}; choose from {}",
                self.metric_names()
            ))
        })
    }

    /// The object count and the byte count that `metric` is one of.
    #[cfg(feature = "cli")]
    pub(super) fn objects_and_bytes(&self, metric: usize) -> Option<(usize, usize)> {
        let (family, _) = self.metrics[metric].name.split_once('_')?;
        Some((
            self.metric_index(&format!("{family}_objects"))?,
            self.metric_index(&format!("{family}_space"))?,
        ))
    }
}

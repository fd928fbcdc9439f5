//! What a profile's values count.

use std::time::Duration;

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

    /// How often the timer fired, then the CPU time that was used.
    pub(crate) fn cpu() -> Vec<Self> {
        vec![Self::new("samples", "count"), Self::new("cpu", "nanoseconds")]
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

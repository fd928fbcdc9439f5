//! Accounts for RSS and for the cgroup's usage, in parts that add up.

pub(crate) mod advice;
pub(crate) mod parts;
mod readings;
mod size_classes;
mod split;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use self::parts::{CgroupBreakdown, CgroupParts, Part, Pressure, RssParts, WithinParts, part};
pub(crate) use self::readings::{Allocator, AnonymousMappings, Estimate, Readings, Tuning};
pub(crate) use self::size_classes::{Pins, SizeClass};
use self::split::Split;
use crate::profile::{short_name, short_path};
use crate::units::{MIB, format_bytes};

/// The summary mentions a gap of at least this size, if it is also a fifth of the live heap.
const MIN_GAP: u64 = 16 * MIB;

/// The body of `/memory`. An older service gives none of the fields that have a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Breakdown {
    /// The largest gap between the live heap and the rest, and what to try.
    pub(crate) summary: String,
    /// The part that the summary is about, if any is large.
    pub(crate) largest_gap: Option<String>,
    #[serde(flatten)]
    pub(crate) pressure: Pressure,
    pub(crate) rss: u64,
    /// These add up to `rss`.
    pub(crate) parts: RssParts,
    #[serde(default)]
    pub(crate) within_parts: WithinParts,
    /// What the application has allocated, resident or not.
    pub(crate) allocated: u64,
    /// Allocated but never touched, so not in `rss`.
    pub(crate) untouched: u64,
    pub(crate) swapped: u64,
    #[serde(default)]
    pub(crate) peak_rss: Option<u64>,
    #[serde(default)]
    pub(crate) allocator: Option<String>,
    pub(crate) cgroup: Option<CgroupBreakdown>,
    /// Where the fragmentation is. Empty unless the detail was asked for.
    #[serde(default)]
    pub(crate) size_classes: Vec<SizeClass>,
    /// What is missing or uncertain, and why.
    #[serde(default)]
    pub(crate) notes: Vec<String>,
}

impl Breakdown {
    pub(crate) fn new(readings: Readings, cgroup: Option<CgroupBreakdown>, pressure: Pressure) -> Self {
        let split = readings.split();
        let Split { parts, within, allocated, .. } = split;
        let rss = readings.anonymous + readings.mapped_files + readings.shared;
        let mut breakdown = Self {
            summary: String::new(),
            largest_gap: None,
            pressure,
            rss,
            parts,
            within_parts: within,
            allocated,
            untouched: (allocated - parts.live_heap).saturating_sub(readings.swapped),
            swapped: readings.swapped,
            peak_rss: (readings.peak_rss > 0).then_some(readings.peak_rss.max(rss)),
            allocator: readings.allocator.name().map(str::to_owned),
            cgroup,
            size_classes: Vec::new(),
            notes: Vec::new(),
        };
        breakdown.explain(&readings, &split);
        breakdown
    }

    fn explain(&mut self, readings: &Readings, split: &Split) {
        let live = self.parts.live_heap;
        let untouched = part("untouched", "", self.untouched);
        // Without a limit, the cgroup may be a whole machine's, and says nothing about this process.
        let beyond_rss = self.cgroup.iter().filter(|cgroup| cgroup.limit.is_some());
        let gaps = self.parts.list().into_iter().chain([untouched]);
        let largest = gaps
            .chain(beyond_rss.flat_map(|cgroup| cgroup.parts.list()))
            .filter(|part| part.bytes >= MIN_GAP.max(live / 5))
            .filter_map(|part| Some((part, advice::for_part(part.key, readings, split)?)))
            .max_by_key(|(part, _)| part.bytes);
        let about = if readings.allocator == Allocator::Jemalloc { "" } else { "about " };
        let start =
            format!("RSS is {} with {about}{} of live heap", format_bytes(self.rss), format_bytes(live));
        self.largest_gap = largest.as_ref().map(|(part, _)| part.key.to_owned());
        self.summary = match largest {
            Some((part, advice)) => {
                format!("{start}, and the largest gap is {} {advice}.", format_bytes(part.bytes))
            }
            None if advice::has_had_a_spike(readings) => {
                format!(
                    "{start} and no large gap, but it has been as high as {}.",
                    format_bytes(readings.peak_rss)
                )
            }
            None if 2 * live < self.rss => format!("{start}, and the rest is in parts that are each small."),
            None => format!("{start} and no large gap, so the flamegraph shows what there is to save."),
        };
        let in_doubt = self.untouched.min(self.parts.freed_not_returned);
        if readings.unwritten.is_none() && in_doubt >= MIN_GAP {
            self.notes.push(format!(
                "The blocks' pages could not be looked at, so up to {} of what is called freed may be live heap that \
                 is called untouched.",
                format_bytes(in_doubt)
            ));
        }
    }

    /// `classes` come worst first.
    pub(crate) fn add_size_classes(&mut self, classes: Vec<SizeClass>) {
        let is_the_gap = self.largest_gap.as_deref() == Some("fragmentation");
        let large = classes.first().filter(|class| is_the_gap && class.free >= self.parts.fragmentation / 20);
        if let Some(class) = large {
            let by = class.sites.first().map_or(String::new(), |site| {
                let verb = if site.pinned.is_some() { "pinned" } else { "held" };
                let place =
                    site.location.as_ref().map_or(String::new(), |at| format!(" at {}", short_path(at)));
                format!(", {verb} mostly by {}{place}", short_name(&site.function))
            });
            self.summary += &format!(
                " The worst size class is {} bytes, with {} free{by}.",
                class.size,
                format_bytes(class.free)
            );
        }
        self.size_classes = classes;
    }

    /// What is not in RSS, or no longer, and is worth a line. Each has its words.
    pub(crate) fn beside_rss(&self) -> impl Iterator<Item = (&'static str, u64)> {
        beside_rss(self.rss, self.untouched, self.swapped, self.peak_rss.unwrap_or(0))
    }
}

pub(crate) fn beside_rss(
    rss: u64,
    untouched: u64,
    swapped: u64,
    peak: u64,
) -> impl Iterator<Item = (&'static str, u64)> {
    [
        ("Allocated but never touched, so not in RSS", untouched),
        ("Swapped out, so not in RSS", swapped),
        ("RSS at its highest", if peak > rss + rss / 10 { peak } else { 0 }),
    ]
    .into_iter()
    .filter(|(_, bytes)| *bytes > 0)
}

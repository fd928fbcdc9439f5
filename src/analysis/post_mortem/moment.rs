//! A saved profile or outline, summed up by function.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::analysis::last_record::{Outline, OutlinedSite, Usage, UsedParts};
use crate::calendar::unix_seconds;
use crate::profile::trace::TraceFrame;
use crate::profile::{Blame, LocationId, Pattern, Profile, short_name};
use crate::units::{KIB, format_bytes, parse_size};

/// The note of a profile's first version, which stays only if the kill came before the second.
pub(crate) const NAMES_PENDING: &str =
    "This was saved before its names were all looked up. The binary has the rest.";
const MAX_OUTLINED_SITES: usize = 100;
const USUAL_INTERVAL: u64 = 512 * KIB;

pub(crate) struct Moment {
    /// Unix time.
    pub(super) time: f64,
    pub(super) heap: u64,
    pub(super) interval: u64,
    /// Largest first.
    pub(super) sites: Vec<Site>,
    /// The most that a function can hold which is not among `sites`.
    unlisted: u64,
    /// Much of the heap is still without names, so its sites are not those of other moments.
    pub(super) lacks_names: bool,
    pub(super) used: Option<u64>,
    pub(super) limit: Option<u64>,
    pub(super) parts: Option<UsedParts>,
}

pub(super) struct Site {
    pub(super) function: Arc<str>,
    pub(super) bytes: u64,
    /// Of its largest stack. Only the largest sites have them.
    pub(super) location: Option<String>,
    pub(super) frames: Vec<TraceFrame>,
}

/// `90% of the 400.0 MiB limit`.
pub(crate) fn describe_level(used: u64, limit: u64) -> String {
    format!("{:.0}% of the {} limit", 100.0 * used as f64 / limit as f64, format_bytes(limit))
}

/// The note of a profile that is saved near the limit. Where there is no record, its numbers are read back.
pub(crate) fn level_note(level: &str) -> String {
    format!("Memory was at {level} as this was saved.")
}

/// Gives `used` and the limit.
pub(crate) fn parse_level_note(note: &str) -> Option<(u64, u64)> {
    let level = note.strip_prefix("Memory was at ")?.strip_suffix(" limit as this was saved.")?;
    let (percent, limit) = level.split_once("% of the ")?;
    let limit = parse_size(limit).ok()?;
    Some(((limit as f64 * percent.parse::<f64>().ok()? / 100.0) as u64, limit))
}

impl Moment {
    /// `heap` has its names.
    pub(crate) fn of(heap: &Profile, skip: Option<&Pattern>) -> Self {
        let blame = Blame::new(heap, skip);
        // For each function: its bytes, and the size and index of its largest sample.
        let mut sums: HashMap<Arc<str>, (u64, (u64, usize))> = HashMap::new();
        let metric = heap.choose_metric(None).ok();
        for (index, sample) in heap.samples.iter().enumerate() {
            let bytes = metric.map_or(0, |metric| sample.values[metric].max(0) as u64);
            let (sum, largest) = sums.entry(blame.frame(sample.stack).function).or_insert((0, (0, index)));
            (*sum, *largest) = (sum.saturating_add(bytes), (bytes, index).max(*largest));
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by(|(a, (a_bytes, _)), (b, (b_bytes, _))| b_bytes.cmp(a_bytes).then_with(|| a.cmp(b)));
        let sites = sums.into_iter().enumerate().map(|(rank, (function, (bytes, (_, largest))))| {
            let stack = if rank < MAX_OUTLINED_SITES { heap.samples.get(largest).stack } else { &[] };
            Site { function, bytes, location: blame.frame(stack).source(), frames: blame.trace(stack) }
        });
        let sites: Vec<Site> = sites.collect();
        let total = sites.iter().fold(0, |sum, site| site.bytes.saturating_add(sum));
        let is_unnamed = |id: &LocationId| {
            let location = heap.location(*id);
            // The program is the first mapping. Libraries are seldom blamed, and seldom at hand.
            location.frames.is_empty() && location.mapping == Some(0)
        };
        let unnamed = heap.samples.iter().filter(|sample| sample.stack.iter().any(is_unnamed));
        let unnamed: f64 =
            unnamed.map(|sample| metric.map_or(0.0, |metric| sample.values[metric] as f64)).sum();
        let is_pending = heap.notes.iter().any(|note| note.text == NAMES_PENDING);
        let (used, limit) = heap.notes.iter().find_map(|note| parse_level_note(&note.text)).unzip();
        Self {
            time: heap.time.map_or(0.0, unix_seconds),
            heap: total,
            lacks_names: is_pending && unnamed > total as f64 / 10.0,
            interval: heap.period.as_ref().map_or(USUAL_INTERVAL, |period| period.value.max(1) as u64),
            sites,
            unlisted: 0,
            used,
            limit,
            parts: None,
        }
    }

    pub(super) fn of_outline(outline: &Outline) -> Self {
        let site = |OutlinedSite { function, bytes }: &OutlinedSite| Site {
            function: function.as_str().into(),
            bytes: *bytes,
            location: None,
            frames: Vec::new(),
        };
        let rest = outline.sites.iter().fold(outline.heap, |rest, site| rest.saturating_sub(site.bytes));
        let Usage { time, limit, parts } = outline.usage;
        Self {
            time,
            heap: outline.heap,
            lacks_names: false,
            interval: USUAL_INTERVAL,
            sites: outline.sites.iter().map(site).collect(),
            unlisted: outline.sites.last().map_or(rest, |smallest| rest.min(smallest.bytes)),
            used: Some(parts.total()),
            limit,
            parts: Some(parts),
        }
    }

    pub(crate) fn outline(&self, usage: Usage) -> Outline {
        let largest = self.sites.iter().take(MAX_OUTLINED_SITES);
        let sites = largest
            .map(|site| OutlinedSite { function: site.function.to_string(), bytes: site.bytes })
            .collect();
        Outline { usage, heap: self.heap, sites }
    }

    /// Where it is not known, the most that it can be.
    pub(super) fn bytes_of(&self, function: &str) -> u64 {
        self.sites.iter().find(|site| &*site.function == function).map_or(self.unlisted, |site| site.bytes)
    }

    /// `the top site is shop::keep (src/shop.rs:7), with 60 B of 100 B of live heap`.
    pub(crate) fn describe_top_site(&self) -> String {
        let Some(site) = self.sites.first() else { return "nothing is sampled".to_owned() };
        let place = site.location.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        let (bytes, total) = (format_bytes(site.bytes), format_bytes(self.heap));
        let function = short_name(&site.function);
        format!("the top site is {function}{place}, with {bytes} of {total} of live heap")
    }
}

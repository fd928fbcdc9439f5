//! Where fragmentation is: the size classes whose pages are mostly free, and the sites whose blocks pin them.

use std::cmp::Reverse;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::profile::{Blame, Frame, Label, Metric, Profile};
use crate::units::{MIB, format_bytes};

const MAX_CLASSES: usize = 8;
const MAX_SITES: usize = 3;
/// Any heap has a little free in each class.
const MIN_FREE: u64 = MIB;
const SIZE_LABEL: &str = "size";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SizeClass {
    /// Of one block.
    pub(crate) size: u64,
    /// The bytes of its pages that are handed out, and those that are not.
    pub(crate) used: u64,
    pub(crate) free: u64,
    /// The worst first.
    pub(crate) sites: Vec<PinningSite>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PinningSite {
    pub(crate) function: String,
    pub(crate) location: Option<String>,
    /// What it holds in this class, estimated from samples.
    pub(crate) bytes: u64,
    /// The free bytes in the pages that its blocks are in, if those could be looked at.
    pub(crate) pinned: Option<u64>,
}

/// Live samples with their size class. Each has its bytes, and then the free bytes that it pins, if that is known.
pub(crate) struct Pins(pub(crate) Profile);

impl Pins {
    pub(crate) fn metrics(has_pinned: bool) -> Vec<Metric> {
        [Metric::inuse_space()]
            .into_iter()
            .chain(has_pinned.then(|| Metric::new("pinned", "bytes")))
            .collect()
    }

    pub(crate) fn label(size: u64) -> [Label; 1] {
        [Label::new(SIZE_LABEL, &size.to_string())]
    }

    /// From a live heap, which has only the mean size of each stack's blocks. `all` are in order of size.
    pub(crate) fn by_mean_size(heap: &Profile, all: &[SizeClass], wanted: &[u64]) -> Self {
        let mut pins = Profile { locations: heap.locations.clone(), ..Profile::new(Self::metrics(false)) };
        let columns = heap.metric_index("inuse_objects").zip(heap.metric_index("inuse_space"));
        for (sample, (objects, bytes)) in heap.samples.iter().filter_map(|sample| Some((sample, columns?))) {
            let Some(mean) = sample.values[bytes].checked_div(sample.values[objects]) else { continue };
            let nearest = all.iter().map(|class| class.size).min_by_key(|size| size.abs_diff(mean as u64));
            if let Some(size) = nearest.filter(|size| wanted.contains(size) && mean as u64 <= size + size / 4)
            {
                pins.samples.add(sample.stack, &Self::label(size), &[sample.values[bytes]]);
            }
        }
        Self(pins)
    }

    /// Gives each class its sites. The profile has its names by now.
    pub(crate) fn credit(&self, classes: &mut [SizeClass]) {
        let blame = Blame::new(&self.0, None);
        for class in classes {
            let (size, mut sums) = (class.size.to_string(), HashMap::<Frame, [u64; 2]>::new());
            for sample in self.0.samples.iter().filter(|sample| sample.label(SIZE_LABEL) == Some(&size)) {
                let sum = sums.entry(blame.frame(sample.stack)).or_default();
                sum.iter_mut().zip(sample.values).for_each(|(sum, value)| *sum += *value as u64);
            }
            // The sampling error must not let sites hold or pin more than there is.
            let fit = |column: usize, most: u64| {
                let total: u64 = sums.values().map(|sum| sum[column]).sum();
                move |bytes: u64| (bytes as f64 * (most as f64 / total.max(1) as f64).min(1.0)) as u64
            };
            let (held, pinned, has_pinned) =
                (fit(0, class.used), fit(1, class.free), self.0.metrics.len() > 1);
            let sites = sums.iter().map(|(frame, sum)| PinningSite {
                function: frame.function.to_string(),
                location: frame.source(),
                bytes: held(sum[0]),
                pinned: has_pinned.then(|| pinned(sum[1])),
            });
            class.sites =
                sites.filter(|site| site.pinned.is_none_or(|bytes| bytes >= class.free / 20)).collect();
            class.sites.sort_by_key(|site| (Reverse((site.pinned, site.bytes)), site.function.clone()));
            class.sites.truncate(MAX_SITES);
        }
    }
}

impl SizeClass {
    /// Those with the most free space, the worst first.
    pub(crate) fn worst(all: &[Self]) -> Vec<Self> {
        let mut worst = Vec::from_iter(all.iter().filter(|class| class.free >= MIN_FREE).cloned());
        worst.sort_by_key(|class| Reverse(class.free));
        worst.truncate(MAX_CLASSES);
        worst
    }

    /// As in `12%`.
    pub(crate) fn share_in_use(&self) -> String {
        format!("{:.0}%", 100.0 * self.used as f64 / (self.used as f64 + self.free as f64).max(1.0))
    }
}

impl PinningSite {
    /// As in `pins 20.0 MiB with 1.0 MiB`.
    pub(crate) fn amounts(&self) -> String {
        let held = format_bytes(self.bytes);
        match self.pinned {
            Some(pinned) => format!("pins about {} with {held}", format_bytes(pinned)),
            None => format!("holds about {held}"),
        }
    }
}

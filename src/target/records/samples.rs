//! What the ledger's live samples say of the whole heap: its size, its unwritten pages, and who pins free space.

use heaplens_recorder::ledger;
use heaplens_recorder::records::Block;
use heaplens_recorder::sites::SiteId;

use super::site_reader::{SiteReader, split_by_budget};
use crate::analysis::breakdown::{Estimate, Pins};
use crate::error::{Error, Result};
use crate::profile::{Profile, SPAN_LABEL, sampling};
use crate::target::inspect::memory::KernelMemory;

/// About how many blocks are looked at, whatever the heap's size and the interval.
const MAX_PROBES: u64 = 2048;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) address: usize,
    site: SiteId,
    pub(crate) bytes: u64,
    /// How many blocks like it it stands for.
    pub(crate) weight: f64,
}

/// Visits the listed blocks of one process with their addresses, witnesses too.
pub(crate) type Blocks<'a> = &'a dyn Fn(&mut dyn FnMut((usize, Block)));

pub(crate) fn for_each_sample(blocks: Blocks<'_>, mut visit: impl FnMut(Sample)) {
    blocks(&mut |(address, Block { site, bytes, detail })| {
        let weight = f64::from_bits(detail);
        // A witness stands for nothing.
        if weight > 0.0 {
            visit(Sample { address, site, bytes, weight });
        }
    });
}

/// Adds up amounts that each stand for `weight` like them.
#[derive(Default)]
struct Sum {
    bytes: f64,
    variance: f64,
}

impl Sum {
    fn add(&mut self, bytes: u64, weight: f64) {
        self.bytes += weight * bytes as f64;
        self.variance += weight * (weight - 1.0).max(0.0) * (bytes as f64).powi(2);
    }

    fn estimate(&self) -> Estimate {
        Estimate { bytes: self.bytes as u64, margin: sampling::margin(self.variance) as u64 }
    }
}

/// The live bytes, and the number of blocks.
pub(crate) fn live(all: Blocks<'_>) -> (Estimate, u64) {
    let (mut sum, mut blocks) = (Sum::default(), 0.0);
    for_each_sample(all, |sample| {
        sum.add(sample.bytes, sample.weight);
        blocks += sample.weight;
    });
    (sum.estimate(), blocks as u64)
}

/// The whole pages inside live blocks that are not resident. Large blocks are all sampled, so for them it is exact.
/// `None` if the kernel will not tell.
pub(crate) fn unwritten(all: Blocks<'_>, memory: &KernelMemory) -> Option<Estimate> {
    let step = (live(all).0.bytes / MAX_PROBES).max(1) as f64;
    let (mut sum, mut passed, mut is_refused) = (Sum::default(), 0.0, false);
    for_each_sample(all, |sample| {
        // Samples that stand for less than a step are thinned out evenly.
        let chance = (sample.weight * sample.bytes as f64 / step).min(1.0);
        passed += chance;
        if passed >= 1.0 && !is_refused {
            passed -= 1.0;
            match memory.absent_bytes(sample.address as u64..sample.address as u64 + sample.bytes) {
                Some(bytes) => sum.add(bytes, sample.weight / chance),
                None => is_refused = true,
            }
        }
    });
    (!is_refused).then(|| sum.estimate())
}

/// The samples of these `sizes`. Each pins its share of the free slots in its slab, if `slots` can count the used and
/// the free ones there.
pub(crate) fn pins(
    ledger: &ledger::Reader,
    all: Blocks<'_>,
    slots: Option<&dyn Fn(usize) -> Option<(usize, usize)>>,
    sizes: &[u64],
    budget: Option<u64>,
) -> Result<Pins> {
    let mut sums = hashbrown::HashMap::<_, [f64; 2]>::new();
    for_each_sample(all, |Sample { address, site, bytes, weight }| {
        if sizes.contains(&bytes) {
            let found = slots.and_then(|slots| slots(address));
            let pinned = found.map_or(0.0, |(used, free)| free as f64 / used.max(1) as f64);
            let sum = sums.entry((site, bytes)).or_default();
            *sum = [sum[0] + weight * bytes as f64, sum[1] + weight * bytes as f64 * pinned];
        }
    });
    let mut rows = Vec::from_iter(sums.into_iter().map(|(key, sum)| (key, sum.map(|bytes| bytes as i64))));
    let (mut profile, mut sites) =
        (Profile::new(Pins::metrics(slots.is_some())), SiteReader::new(ledger, SPAN_LABEL));
    for ((site, size), values) in
        split_by_budget(&mut rows, budget, |(_, [bytes, pinned])| (*pinned, *bytes), &mut profile).0
    {
        let (stack, _) = sites.read(*site, &mut profile);
        let columns = profile.metrics.len();
        profile.samples.add(stack, &Pins::label(*size), &values[..columns]);
    }
    if ledger.was_cleared() {
        Err(Error::busy("the samples have just been cleared"))
    } else {
        Ok(Pins(profile))
    }
}

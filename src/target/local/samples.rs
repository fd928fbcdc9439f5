//! What the ledger's live samples say of the whole heap: its size, its unwritten pages, and who pins free space.
#![allow(unsafe_code)]

use heaplens_recorder::ledger;
use heaplens_recorder::records::Block;
use heaplens_recorder::sites::SiteId;

use super::backend::Backend;
use super::site_reader::{SiteReader, split_by_budget};
use crate::analysis::breakdown::{Estimate, Pins};
use crate::error::{Error, Result};
use crate::profile::{Profile, sampling};

/// About how many blocks are looked at, whatever the heap's size and the interval.
const MAX_PROBES: u64 = 2048;
/// The pages in one question to the kernel, and the questions for one block.
const WINDOW_PAGES: usize = 4096;
const MAX_WINDOWS: usize = 64;

#[derive(Clone, Copy)]
struct Sample {
    address: usize,
    site: SiteId,
    bytes: u64,
    /// How many blocks like it it stands for.
    weight: f64,
}

fn for_each_sample(ledger: &ledger::Reader, mut visit: impl FnMut(Sample)) {
    ledger.for_each_address(|(address, Block { site, bytes, detail })| {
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
pub(super) fn live() -> (Estimate, u64) {
    let (mut sum, mut blocks) = (Sum::default(), 0.0);
    for_each_sample(&ledger::reader(), |sample| {
        sum.add(sample.bytes, sample.weight);
        blocks += sample.weight;
    });
    (sum.estimate(), blocks as u64)
}

/// The whole pages inside live blocks that are not resident. Large blocks are all sampled, so for them it is exact.
pub(super) fn unwritten() -> Option<Estimate> {
    // SAFETY: this only reads a number.
    let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).ok()?;
    let step = (live().0.bytes / MAX_PROBES).max(1) as f64;
    let (mut sum, mut passed, mut is_refused) = (Sum::default(), 0.0, false);
    for_each_sample(&ledger::reader(), |sample| {
        // Samples that stand for less than a step are thinned out evenly.
        let chance = (sample.weight * sample.bytes as f64 / step).min(1.0);
        passed += chance;
        if passed >= 1.0 && !is_refused {
            passed -= 1.0;
            match absent_pages(sample, page) {
                Some(pages) => sum.add((pages * page) as u64, sample.weight / chance),
                None => is_refused = true,
            }
        }
    });
    (!is_refused).then(|| sum.estimate())
}

/// `None` if the kernel will not say. The block may have been freed meanwhile, which does no harm.
fn absent_pages(sample: Sample, page: usize) -> Option<usize> {
    let (first, end) = (sample.address.div_ceil(page), (sample.address + sample.bytes as usize) / page);
    let pages = end.saturating_sub(first);
    let (mut states, mut seen, mut absent) = ([0_u8; WINDOW_PAGES], 0, 0);
    for start in (first..end).step_by((pages / MAX_WINDOWS).max(WINDOW_PAGES)) {
        let states = &mut states[..WINDOW_PAGES.min(end - start)];
        // SAFETY: the kernel writes one byte for each page, and does not touch the pages themselves.
        if unsafe { libc::mincore((start * page) as *mut _, states.len() * page, states.as_mut_ptr()) } != 0 {
            let is_unmapped = std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM);
            return is_unmapped.then_some(0);
        }
        seen += states.len();
        absent += states.iter().filter(|state| *state & 1 == 0).count();
    }
    Some(pages * absent / seen.max(1))
}

/// The samples of these `sizes`. Each pins its share of the free slots in its slab, if `backend` can count those.
pub(super) fn pins(backend: &dyn Backend, sizes: &[u64], budget: Option<u64>) -> Result<Pins> {
    let (ledger, slots) = (ledger::reader(), backend.slab_slots());
    let mut sums = hashbrown::HashMap::<_, [f64; 2]>::new();
    for_each_sample(&ledger, |Sample { address, site, bytes, weight }| {
        if sizes.contains(&bytes) {
            // SAFETY: the block is live, since its free would wait for the ledger.
            let found = slots.and_then(|slots| ledger.while_listed(address, || unsafe { slots(address) }));
            let pinned = found.map_or(0.0, |(used, free)| free as f64 / used.max(1) as f64);
            let sum = sums.entry((site, bytes)).or_default();
            *sum = [sum[0] + weight * bytes as f64, sum[1] + weight * bytes as f64 * pinned];
        }
    });
    let mut rows = Vec::from_iter(sums.into_iter().map(|(key, sum)| (key, sum.map(|bytes| bytes as i64))));
    let (mut profile, mut sites) = (Profile::new(Pins::metrics(slots.is_some())), SiteReader::new(&ledger));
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

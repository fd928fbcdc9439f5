//! Finds the link addresses of a module's locations in a candidate file.

use super::call_check::CallChecker;
use super::placement::Placement;
use super::profile_module::{MappedRange, ProfileModule, has_no_range};
use crate::profile::{LinkAddress, ProcessAddress};
use crate::symbols::Elf;
use crate::symbols::load_bias::Bias;

pub(super) struct LinkAddresses {
    /// One for each location that is not symbolized yet. `None` outside the file's code.
    pub(super) addresses: Vec<Option<LinkAddress>>,
    /// Some mapping has exactly the size and position of the file's code.
    pub(super) fits: bool,
    /// None of the addresses can be found in the file.
    pub(super) is_unmatched: bool,
}

pub(super) fn find(file: &Elf, module: &ProfileModule) -> LinkAddresses {
    let mut linked = LinkAddresses { addresses: Vec::new(), fits: false, is_unmatched: true };
    for range in &module.ranges {
        let found = if has_no_range(&range.mapping) {
            guess(file, range).map(|placement| (placement, true))
        } else {
            file.placement(&range.mapping)
        };
        linked.fits |= found.is_some_and(|(_, fits)| fits);
        linked.is_unmatched &= found.is_none();
        let link =
            |&(_, address): &(usize, ProcessAddress)| file.link_address(found?.0, &range.mapping, address);
        linked.addresses.extend(range.unnamed.iter().map(link));
    }
    linked
}

/// pprof_util 0.8.0 wrote file offsets and 0.8.1 link addresses, and the profile does not say which. They
/// differ under lld. All are return addresses, so the right placement is the one that puts them after calls.
fn guess(file: &Elf, range: &MappedRange) -> Option<Placement> {
    let placements = [Placement::Bias(Bias::NONE), Placement::FileOffsets];
    let links = |placement| {
        range.unnamed.iter().map(move |&(_, at)| file.link_address(placement, &range.mapping, at))
    };
    let Some(calls) = CallChecker::of(file) else {
        // A fixed-address program lies far above any offset in its file.
        let is_plain = !file.is_relocatable && links(placements[0]).all(|link| link.is_some());
        return is_plain.then_some(placements[0]);
    };
    if links(placements[0]).eq(links(placements[1])) {
        return Some(placements[0]);
    }
    let hits =
        placements.map(|placement| links(placement).flatten().filter(|&link| calls.ends_at(link)).count());
    let best = usize::from(hits[1] > hits[0]);
    (hits[0] != hits[1] && 2 * hits[best] > range.unnamed.len()).then_some(placements[best])
}

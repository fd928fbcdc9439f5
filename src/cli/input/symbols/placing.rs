//! Finds where in a file a module's addresses lie.

use super::calls::Calls;
use super::module::{Module, Range, is_rangeless};
use super::placement::Placement;
use crate::profile::{LinkAddress, ProcessAddress};
use crate::symbols::Elf;
use crate::symbols::layout::Bias;

pub(super) struct Placed {
    /// As linked, for each unnamed location of the module. `None` outside the file's code.
    pub(super) addresses: Vec<Option<LinkAddress>>,
    /// Some mapping has just the size and place of the file's code.
    pub(super) fits: bool,
    /// None of the addresses can be found in the file.
    pub(super) is_lost: bool,
}

pub(super) fn place(file: &Elf, module: &Module) -> Placed {
    let mut placed = Placed { addresses: Vec::new(), fits: false, is_lost: true };
    for range in &module.ranges {
        let found = if is_rangeless(&range.mapping) {
            guess(file, range).map(|placement| (placement, true))
        } else {
            file.placement(&range.mapping)
        };
        placed.fits |= found.is_some_and(|(_, fits)| fits);
        placed.is_lost &= found.is_none();
        let link =
            |&(_, address): &(usize, ProcessAddress)| file.link_address(found?.0, &range.mapping, address);
        placed.addresses.extend(range.unnamed.iter().map(link));
    }
    placed
}

/// pprof_util 0.8.0 wrote file offsets and 0.8.1 link addresses, and the profile does not say which. They
/// differ under lld. All are return addresses, so the reading that finds the calls is the right one.
fn guess(file: &Elf, range: &Range) -> Option<Placement> {
    let readings = [Placement::Bias(Bias::NONE), Placement::FileOffsets];
    let links = |placement| {
        range.unnamed.iter().map(move |&(_, at)| file.link_address(placement, &range.mapping, at))
    };
    let Some(calls) = Calls::of(file) else {
        // A fixed-address program lies far above any offset in its file.
        let is_plain = !file.is_relocatable && links(readings[0]).all(|link| link.is_some());
        return is_plain.then_some(readings[0]);
    };
    if links(readings[0]).eq(links(readings[1])) {
        return Some(readings[0]);
    }
    let hits =
        readings.map(|placement| links(placement).flatten().filter(|&link| calls.ends_at(link)).count());
    let best = usize::from(hits[1] > hits[0]);
    (hits[0] != hits[1] && 2 * hits[best] > range.unnamed.len()).then_some(readings[best])
}

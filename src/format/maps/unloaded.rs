//! Keeps an address from being symbolized with a library that was loaded there later.

use crate::profile::{Mapping, Profile};

/// Clears the mapping of each address that lies where one of the `unloaded` libraries was, unless the
/// location with that index `is_certain`.
pub(crate) fn forget_unloaded(
    profile: &mut Profile,
    unloaded: &[Mapping],
    is_certain: impl Fn(usize) -> bool,
) {
    let mut by_start: Vec<&Mapping> = unloaded.iter().collect();
    by_start.sort_by_key(|library| library.start);
    // The ranges may overlap. Of those that start at or below an address, only the one that ends last needs
    // checking.
    let furthest = by_start.iter().scan(None::<&Mapping>, |best, &library| {
        *best = best.filter(|best| best.end >= library.end).or(Some(library));
        *best
    });
    let furthest: Vec<&Mapping> = furthest.collect();
    let mut example = None;
    for (index, location) in profile.locations.iter_mut().enumerate() {
        let below = &furthest[..by_start.partition_point(|library| library.start <= location.address)];
        if let Some(library) =
            below.last().filter(|library| location.address < library.end && !is_certain(index))
        {
            location.mapping = None;
            example = Some(library.file_name());
        }
    }
    if let Some(name) = example {
        profile.note(format!(
            "A library was unloaded ({name}). Frames in its place have no names, since they may be its own or \
             those of a library that was loaded there later."
        ));
    }
}

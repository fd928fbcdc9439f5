//! Makes two profiles comparable row by row.

use super::diff::Matching;
use crate::error::Result;
use crate::profile::Profile;

/// Both profiles again, in their common metrics, and with one spelling of each stack that matches.
pub(crate) fn align([before, after]: [Profile; 2]) -> Result<[Profile; 2]> {
    let matching = Matching::new(&before, &after)?;
    Ok([(&before, [0, 1]), (&after, [1, 0])].map(|(own, signs)| {
        let empty = Profile {
            identity: own.identity,
            period: own.period.clone(),
            duration: own.duration,
            mappings: own.mappings.clone(),
            ..matching.empty_change.clone()
        };
        matching.sum(empty, signs)
    }))
}

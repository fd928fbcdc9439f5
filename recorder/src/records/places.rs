//! The places that live witnesses take, in rows by the hash of their site.

use crate::region::{Plain, Region};
use crate::sites::SiteId;

pub(super) const ROWS: usize = 256;
const PLACES_PER_ROW: usize = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// The block's number, or zero.
    pub(super) id: u32,
    pub(super) site: SiteId,
    /// How many witnesses came before it.
    pub(super) serial: u32,
    pub(super) size_bits: u32,
}

// SAFETY: a place holds only integers.
unsafe impl Plain for Place {}

pub(super) struct Places {
    pub(super) rows: Region<[Place; PLACES_PER_ROW]>,
    pub(super) serial: u32,
}

impl Places {
    pub(super) const fn new() -> Self {
        Self { rows: Region::EMPTY, serial: 0 }
    }

    pub(super) fn vacate(&mut self, site_hash: usize, id: u32) {
        let row = self.rows.get_mut(site_hash % ROWS);
        if let Some(place) = row.and_then(|row| row.iter_mut().find(|place| place.id == id)) {
            *place = Place::default();
        }
    }
}

//! Addresses in a form that a scan does not take for pointers.
//!
//! The scanner's own tables may lie in the memory that it reads. A plain address there would hold the block.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hidden(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HiddenRange(Hidden, Hidden);

impl Hidden {
    #[inline]
    pub(crate) fn new(address: u64) -> Self {
        Self(!address)
    }

    #[inline]
    pub(crate) fn get(self) -> u64 {
        !self.0
    }
}

impl HiddenRange {
    #[inline]
    pub(crate) fn new(range: Range<u64>) -> Self {
        Self(Hidden::new(range.start), Hidden::new(range.end))
    }

    #[inline]
    pub(crate) fn get(self) -> Range<u64> {
        self.0.get()..self.1.get()
    }
}

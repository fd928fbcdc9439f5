//! The one way in which a scan sees the process.

use std::ops::{Deref, DerefMut, Range};

/// Memory that may change, or go, at any moment. No call faults, whatever the address.
pub(crate) trait Memory {
    /// `address` is a multiple of eight. What is not mapped reads as zero.
    fn read(&self, address: u64, into: &mut [u64]);

    /// Visits, in order, parts of `range` that cover all its pages that were ever written. Reading the others
    /// would cost time and page tables.
    fn for_each_written(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>)) {
        visit(range);
    }

    fn word(&self, address: u64) -> u64 {
        let mut word = [0];
        self.read(address, &mut word);
        word[0]
    }
}

/// For copies of the process's memory. It is wiped at the end, or its pointers would turn up in the next block
/// at its place.
pub(crate) struct Buffer(Vec<u64>);

impl Buffer {
    pub(crate) fn new(words: usize) -> Self {
        Self(vec![0; words])
    }
}

impl Deref for Buffer {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u64] {
        &mut self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.0.fill(0);
        std::hint::black_box(&mut self.0);
    }
}

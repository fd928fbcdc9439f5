//! The three ways to say where an instruction is. They are often equal, so mixing them up passes most tests;
//! as distinct types, a mix-up does not compile.
//!
//! [`Mapping`](super::Mapping) converts a process address to a file offset, and the ELF file converts between
//! file offsets and link addresses. The raw number is for parsers and writers only.

use std::fmt;

/// A virtual address in a running process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProcessAddress(pub(crate) u64);

/// A position in a program's or a library's file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileOffset(pub(crate) u64);

/// An address as the linker assigned it. Symbol tables and DWARF use these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LinkAddress(pub(crate) u64);

impl ProcessAddress {
    /// Profiles use this for an address that is not known.
    pub(crate) const ZERO: Self = Self(0);

    /// `None` if this is below `base`.
    pub(crate) fn bytes_after(self, base: Self) -> Option<u64> {
        self.0.checked_sub(base.0)
    }
}

impl FileOffset {
    pub(crate) const ZERO: Self = Self(0);

    /// `None` if this is below `base`.
    pub(crate) fn bytes_after(self, base: Self) -> Option<u64> {
        self.0.checked_sub(base.0)
    }

    pub(crate) fn checked_add(self, bytes: u64) -> Option<Self> {
        self.0.checked_add(bytes).map(Self)
    }
}

impl LinkAddress {
    /// `None` if this is below `base`.
    pub(crate) fn bytes_after(self, base: Self) -> Option<u64> {
        self.0.checked_sub(base.0)
    }

    pub(crate) fn checked_add(self, bytes: u64) -> Option<Self> {
        self.0.checked_add(bytes).map(Self)
    }

    pub(crate) fn saturating_add(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

impl fmt::LowerHex for ProcessAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

impl fmt::LowerHex for FileOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

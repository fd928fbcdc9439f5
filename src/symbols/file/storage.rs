//! How a section is stored in its file.

/// Where a section's bytes begin, and their size once decompressed.
#[derive(Clone, Copy, Default)]
pub(super) struct Storage {
    pub(super) offset: u64,
    pub(super) size: usize,
    pub(super) compression: Option<Compression>,
}

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Zlib,
    Zstd,
}

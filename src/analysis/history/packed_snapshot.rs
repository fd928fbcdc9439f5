//! The live heap at one time, packed to about six bytes a stack.

use prost::encoding::{decode_varint, encode_varint};

use super::parts::MemoryParts;

#[derive(Clone, Debug)]
pub(crate) struct PackedSnapshot {
    /// Seconds, or a dump's index in its series.
    pub(crate) time: f64,
    /// The sampling interval; 1 if the values are exact.
    pub(crate) interval: u64,
    /// What counted against the memory limit, if that is known.
    pub(crate) used: Option<u64>,
    /// Known for most snapshots of a live process, and for no dump.
    pub(crate) parts: Option<MemoryParts>,
    /// Varints: the step to the next stack's index, its objects, its bytes.
    packed: Box<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StackTotal {
    /// An index into the history's stacks.
    pub(crate) stack: usize,
    pub(crate) objects: u64,
    pub(crate) bytes: u64,
}

impl PackedSnapshot {
    /// `entries` are in the order of their stacks.
    pub(super) fn new(
        time: f64,
        interval: u64,
        used: Option<u64>,
        entries: impl Iterator<Item = StackTotal>,
    ) -> Self {
        let (mut packed, mut previous) = (Vec::new(), 0);
        for entry in entries {
            for number in [(entry.stack - previous) as u64, entry.objects, entry.bytes] {
                encode_varint(number, &mut packed);
            }
            previous = entry.stack;
        }
        Self { time, interval, used, parts: None, packed: packed.into() }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = StackTotal> + '_ {
        let (mut rest, mut stack) = (&self.packed[..], 0);
        std::iter::from_fn(move || {
            let mut next = || if rest.is_empty() { None } else { decode_varint(&mut rest).ok() };
            stack += next()? as usize;
            Some(StackTotal { stack, objects: next()?, bytes: next()? })
        })
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.packed.len()
    }
}

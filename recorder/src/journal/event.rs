//! What a recorder tells, and its form as words.

use crate::tags::ThreadName;

/// The kind, the process, and eight fields.
const HEAD_WORDS: usize = 10;

/// Which of a recorder's two lists a block is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    /// The ledger's samples and witnesses.
    Sampled = 0,
    /// The tracker's blocks.
    Tracked = 1,
}

/// Each comes with the number of the process that tells it. Stacks are as in [`Origin`](crate::origin::Origin).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Event<'a> {
    /// A program has begun to record. `facts` are about its agent and its allocator, and `side_stacks` is for
    /// [`side_stacks_elsewhere`](crate::side_stacks_elsewhere).
    Started { pid: u32, side_stacks: u64, facts: &'a [u64] },
    /// It is about to fork. The process with the number `child` will have the blocks that are listed now.
    Forking { child: u64 },
    /// It is a copy of the process with the number `parent`. This may be told again.
    Forked { pid: u32, name: ThreadName, parent: u64 },
    /// It is exiting.
    Ended,
    /// What `mark` stands for in its stacks, as in [`Library`](crate::libraries::Library). `text` has the bytes
    /// of the build ID and then those of the path, with these `lengths`.
    Library { mark: u64, start: u64, end: u64, offset: u64, digest: u64, lengths: [u64; 2], text: &'a [u64] },
    /// It has listed a [`Block`](crate::records::Block) under `id`.
    Added {
        set: Set,
        epoch: u64,
        id: u32,
        address: u64,
        bytes: u64,
        detail: u64,
        thread: ThreadName,
        stack: &'a [u64],
    },
    /// It has taken that one off the list.
    Removed { set: Set, epoch: u64, id: u32 },
    /// It had no room for a block.
    Missed { set: Set, epoch: u64, bytes: u64 },
    /// A thread was here when it had used `nanoseconds` of CPU time.
    Tick { kernel_thread: u64, nanoseconds: u64, thread: ThreadName, stack: &'a [u64] },
}

impl<'a> Event<'a> {
    pub(super) fn encode(&self, process: u64) -> ([u64; HEAD_WORDS], &'a [u64]) {
        let head = |kind, fields: &[u64], name: Option<ThreadName>| {
            let mut head = [kind, process, 0, 0, 0, 0, 0, 0, 0, 0];
            let name = name.map_or(0, |name| u128::from_le_bytes(name.0));
            [head[8], head[9]] = [name as u64, (name >> 64) as u64];
            head[2..2 + fields.len()].copy_from_slice(fields);
            head
        };
        match *self {
            Self::Started { pid, side_stacks, facts } => (head(0, &[pid.into(), side_stacks], None), facts),
            Self::Forking { child } => (head(1, &[child], None), &[]),
            Self::Forked { pid, name, parent } => (head(2, &[pid.into(), parent], Some(name)), &[]),
            Self::Ended => (head(3, &[], None), &[]),
            Self::Library { mark, start, end, offset, digest, lengths, text } => {
                (head(4, &[mark, start, end, offset, digest, lengths[0], lengths[1]], None), text)
            }
            Self::Added { set, epoch, id, address, bytes, detail, thread, stack } => {
                (head(5, &[set as u64, epoch, id.into(), address, bytes, detail], Some(thread)), stack)
            }
            Self::Removed { set, epoch, id } => (head(6, &[set as u64, epoch, id.into()], None), &[]),
            Self::Missed { set, epoch, bytes } => (head(7, &[set as u64, epoch, bytes], None), &[]),
            Self::Tick { kernel_thread, nanoseconds, thread, stack } => {
                (head(8, &[kernel_thread, nanoseconds], Some(thread)), stack)
            }
        }
    }

    pub(super) fn decode(words: &'a [u64]) -> Option<(u64, Self)> {
        let (&[kind, process, a, b, c, d, e, f, g, h], tail) = words.split_first_chunk::<HEAD_WORDS>()?;
        let name = ThreadName((u128::from(h) << 64 | u128::from(g)).to_le_bytes());
        let set = if a == 0 { Set::Sampled } else { Set::Tracked };
        let event = match kind {
            0 => Self::Started { pid: a as u32, side_stacks: b, facts: tail },
            1 => Self::Forking { child: a },
            2 => Self::Forked { pid: a as u32, name, parent: b },
            3 => Self::Ended,
            4 => {
                Self::Library { mark: a, start: b, end: c, offset: d, digest: e, lengths: [f, g], text: tail }
            }
            5 => Self::Added {
                set,
                epoch: b,
                id: c as u32,
                address: d,
                bytes: e,
                detail: f,
                thread: name,
                stack: tail,
            },
            6 => Self::Removed { set, epoch: b, id: c as u32 },
            7 => Self::Missed { set, epoch: b, bytes: c },
            8 => Self::Tick { kernel_thread: a, nanoseconds: b, thread: name, stack: tail },
            _ => return None,
        };
        Some((process, event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_reads_back_as_it_was_written() {
        let (name, tail, set) = (ThreadName(*b"fifteen letters\0"), &[21, 22][..], Set::Tracked);
        for event in [
            Event::Started { pid: 1, side_stacks: 2, facts: tail },
            Event::Forking { child: 1 },
            Event::Forked { pid: 1, name, parent: 2 },
            Event::Ended,
            Event::Library { mark: 1, start: 2, end: 3, offset: 4, digest: 5, lengths: [6, 7], text: tail },
            Event::Added { set, epoch: 2, id: 3, address: 4, bytes: 5, detail: 6, thread: name, stack: tail },
            Event::Removed { set: Set::Sampled, epoch: 2, id: 3 },
            Event::Missed { set, epoch: 2, bytes: 3 },
            Event::Tick { kernel_thread: 1, nanoseconds: 2, thread: name, stack: tail },
        ] {
            let (head, tail) = event.encode(9);
            assert_eq!(Event::decode(&[&head, tail].concat()), Some((9, event)));
            assert_eq!(Event::decode(&head[1..]), None);
        }
    }
}

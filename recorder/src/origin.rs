//! Where a block comes from: a stack, a thread and a span. A table keeps that as a list of 32-bit words.

use crate::hash::mix;
use crate::libraries::Marker;
use crate::tags::{MAX_PATH_BYTES, Tags, ThreadName};
use crate::unwind::{MAX_DEPTH, modules};

/// Set in the first of two words that hold a whole address. One word alone is a distance into the program.
const IS_WIDE: u32 = 1 << 31;

/// One for each depth. A sum of products is quick, since no step waits for the one before.
static MULTIPLIERS: [u64; MAX_DEPTH] = {
    let (mut multipliers, mut depth, mut state) = ([0; MAX_DEPTH], 0, 0);
    while depth < MAX_DEPTH {
        state = mix(mix(state) ^ depth as u64);
        multipliers[depth] = state | 1;
        depth += 1;
    }
    multipliers
};

/// An allocation that is being recorded.
pub(crate) struct Caller<'a> {
    /// Return addresses, innermost first, each with the mark of its library.
    stack: &'a [u64],
    stack_key: u64,
    pub(crate) tags: Tags,
}

/// A site, as it is read back.
pub struct Origin {
    stack: [u64; MAX_DEPTH],
    depth: usize,
    thread: ThreadName,
    span_path: [u8; MAX_PATH_BYTES.next_multiple_of(4)],
    span_bytes: usize,
}

impl<'a> Caller<'a> {
    /// `stack` is this thread's. Its addresses are marked in place.
    #[inline]
    pub(crate) fn here(stack: &'a mut [u64]) -> Self {
        let (mut marker, mut stack_key) = (Marker::new(), 0_u64);
        for (address, multiplier) in stack.iter_mut().zip(&MULTIPLIERS) {
            let mut term = *address;
            if !marker.is_permanent(term) {
                *address = marker.mark(term);
                // A product would keep little of a difference in the mark, which is in the top bits.
                term = if *address == term { term } else { mix(*address) };
            }
            stack_key = stack_key.wrapping_add(term.wrapping_mul(*multiplier));
        }
        Self { stack, stack_key, tags: Tags::current() }
    }

    /// Stands for the whole. Among the most sites that a table holds, the chance that any two share a key is
    /// below one in a million.
    #[inline]
    pub(crate) fn key(&self) -> u64 {
        mix(mix(self.stack_key ^ self.tags.thread.key()) ^ self.tags.span_key())
    }

    /// The thread's name, the length and the bytes of the span path, and then the frames.
    pub(crate) fn write(&self, mut push: impl FnMut(u32) -> Option<()>) -> Option<()> {
        self.tags.thread.0.as_chunks().0.iter().try_for_each(|bytes| push(u32::from_le_bytes(*bytes)))?;
        let mut path = self.tags.span_path();
        let length = path.clone().count();
        push(length as u32)?;
        for _ in 0..length.div_ceil(4) {
            push(u32::from_le_bytes([(); 4].map(|()| path.next().unwrap_or(0))))?;
        }
        let program = modules::program().start();
        for &address in self.stack.iter().take(MAX_DEPTH) {
            let distance = address.wrapping_sub(program);
            if distance < IS_WIDE.into() {
                push(distance as u32)?;
            } else {
                push((address >> 32) as u32 | IS_WIDE)?;
                push(address as u32)?;
            }
        }
        Some(())
    }
}

impl Default for Origin {
    fn default() -> Self {
        let span_path = [0; MAX_PATH_BYTES.next_multiple_of(4)];
        Self { stack: [0; MAX_DEPTH], depth: 0, thread: ThreadName::OTHER, span_path, span_bytes: 0 }
    }
}

impl Origin {
    /// The inverse of [`Caller::write`].
    pub(crate) fn read(&mut self, mut words: impl Iterator<Item = u32>) {
        let mut fill = |bytes: &mut [u8]| {
            for chunk in bytes.as_chunks_mut().0 {
                *chunk = words.next().unwrap_or(0).to_le_bytes();
            }
        };
        let mut length = [0; 4];
        fill(&mut self.thread.0);
        fill(&mut length);
        self.span_bytes = MAX_PATH_BYTES.min(u32::from_le_bytes(length) as usize);
        fill(&mut self.span_path[..self.span_bytes.next_multiple_of(4)]);

        let (program, mut depth) = (modules::program().start(), 0);
        while let (Some(word), Some(frame)) = (words.next(), self.stack.get_mut(depth)) {
            *frame = if word & IS_WIDE == 0 {
                program.wrapping_add(word.into())
            } else {
                u64::from(word & !IS_WIDE) << 32 | u64::from(words.next().unwrap_or(0))
            };
            depth += 1;
        }
        self.depth = depth;
    }

    /// Return addresses, innermost first, each with the mark of its library if that can be unloaded.
    pub fn stack(&self) -> &[u64] {
        &self.stack[..self.depth]
    }

    /// The name of the thread.
    pub fn thread(&self) -> ThreadName {
        self.thread
    }

    /// As in [`Tags::span_path`].
    pub fn span_path(&self) -> &[u8] {
        &self.span_path[..self.span_bytes]
    }
}

//! Where a block comes from: a stack, a thread and a span. A table keeps that as a list of 32-bit words.

use crate::chunks::{self, Chunks, List};
use crate::hash::{hash, mix};
use crate::libraries::Marker;
use crate::tags::{MAX_PATH_BYTES, Tags, ThreadName};
use crate::unwind::{MAX_DEPTH, modules};

/// Set in the first of two words that hold a whole address. One word alone is a distance into the program.
const IS_WIDE: u32 = 1 << 31;

/// The thread's name, and the length of the span path.
const HEADER_WORDS: usize = 5;
const MAX_WORDS: usize =
    (HEADER_WORDS + MAX_PATH_BYTES.div_ceil(4) + 2 * MAX_DEPTH).next_multiple_of(chunks::WORDS);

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
    /// Empty for this process. Another has no spans, and this takes their place.
    process: &'a [u8],
}

/// A site, as it is read back.
pub struct Origin {
    words: [u32; MAX_WORDS],
    length: usize,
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
        Self { stack, stack_key, tags: Tags::current(), process: &[] }
    }

    /// Only marks the addresses. It is safe in a signal handler.
    pub(crate) fn mark(stack: &mut [u64]) {
        let mut marker = Marker::new();
        for address in stack {
            if !marker.is_permanent(*address) {
                *address = marker.mark(*address);
            }
        }
    }

    /// In another process.
    pub(crate) fn elsewhere(stack: &'a [u64], thread: ThreadName, process: &'a str) -> Self {
        let process = &process.as_bytes()[..process.len().min(MAX_PATH_BYTES)];
        let stack_key = stack.iter().fold(hash(0, process), |key, &address| mix(mix(key) ^ address));
        Self { stack, stack_key, tags: Tags::without_spans(thread), process }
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
        let mut path = self.tags.span_path().chain(self.process.iter().copied());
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
        Self { words: [0; MAX_WORDS], length: 0 }
    }
}

impl Origin {
    /// `list` is from [`Caller::write`]. It is only copied here, since the table is locked meanwhile.
    pub(crate) fn read(&mut self, chunks: &Chunks, list: List) {
        self.words[..HEADER_WORDS].fill(0);
        self.length = chunks.copy(list, &mut self.words).len();
    }

    /// Return addresses, innermost first, each with the mark of its library if that can be unloaded.
    #[inline]
    pub fn stack(&self) -> impl Iterator<Item = u64> {
        let first = HEADER_WORDS + self.span_bytes().div_ceil(4);
        let mut words = self.words.get(first..self.length).unwrap_or_default().iter();
        let program = modules::program().start();
        std::iter::from_fn(move || match *words.next()? {
            distance if distance & IS_WIDE == 0 => Some(program.wrapping_add(distance.into())),
            high => Some(u64::from(high & !IS_WIDE) << 32 | u64::from(*words.next()?)),
        })
    }

    /// The name of the thread.
    pub fn thread(&self) -> ThreadName {
        ThreadName(std::array::from_fn(|index| self.words[index / 4].to_le_bytes()[index % 4]))
    }

    /// As in [`Tags::span_path`].
    pub fn span_path(&self) -> impl Iterator<Item = u8> {
        self.words[HEADER_WORDS..].iter().flat_map(|word| word.to_le_bytes()).take(self.span_bytes())
    }

    #[inline]
    fn span_bytes(&self) -> usize {
        self.words[HEADER_WORDS - 1] as usize
    }
}

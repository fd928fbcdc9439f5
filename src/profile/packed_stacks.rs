//! Packs a table of stacks to a small part of its size. A frame nearly always has the caller that it had last
//! time, so only the exceptions are stored.

use prost::encoding::{decode_varint, encode_varint};

use super::LocationId;
use super::stack_table::StackTable;

const GUESS_BITS: u32 = 16;

/// Each row is a run of numbers: its label set, its depth, and its frames.
#[derive(Clone, Debug)]
pub(super) struct PackedStacks {
    rows: usize,
    /// Varints, in pairs: how many numbers were guessed, and then the number that was not.
    exceptions: Box<[u8]>,
}

/// Guesses that two numbers are followed by what last followed them.
struct Guesser {
    guesses: Vec<u32>,
    last_two: u64,
}

impl PackedStacks {
    pub(super) fn new(table: &StackTable) -> Self {
        let (mut guesser, mut exceptions, mut guessed) = (Guesser::new(), Vec::new(), 0);
        let mut write = |number: u32| {
            if *guesser.guess() == number {
                guessed += 1;
            } else {
                encode_varint(std::mem::take(&mut guessed), &mut exceptions);
                encode_varint(number.into(), &mut exceptions);
            }
            guesser.learn(number);
        };
        for (stack, label_set) in table.iter() {
            write(label_set);
            write(stack.len() as u32);
            stack.iter().for_each(|id| write(id.0));
        }
        encode_varint(guessed, &mut exceptions);
        Self { rows: table.iter().len(), exceptions: exceptions.into() }
    }

    pub(super) fn unpack(&self) -> StackTable {
        let mut rest = &self.exceptions[..];
        let mut varint = || decode_varint(&mut rest).unwrap_or_default();
        let (mut guesser, mut guessed) = (Guesser::new(), varint());
        let mut read = || {
            let number;
            (number, guessed) = match guessed {
                0 => (varint() as u32, varint()),
                _ => (*guesser.guess(), guessed - 1),
            };
            guesser.learn(number);
            number
        };
        let (mut table, mut stack) = (StackTable::default(), Vec::new());
        table.reserve(self.rows);
        for _ in 0..self.rows {
            let (label_set, depth) = (read(), read());
            stack.clear();
            stack.extend((0..depth).map(|_| LocationId(read())));
            table.find_or_add(&stack, label_set);
        }
        table
    }
}

impl Guesser {
    fn new() -> Self {
        Self { guesses: vec![0; 1 << GUESS_BITS], last_two: 0 }
    }

    fn guess(&mut self) -> &mut u32 {
        let hash = self.last_two.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &mut self.guesses[(hash >> (u64::BITS - GUESS_BITS)) as usize]
    }

    fn learn(&mut self, number: u32) {
        *self.guess() = number;
        self.last_two = self.last_two << 32 | u64::from(number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_that_differ_in_one_frame_take_a_few_bytes_each() {
        let mut table = StackTable::default();
        for leaf in 1_000..2_000 {
            table.find_or_add(&[leaf].into_iter().chain(1..50).map(LocationId).collect::<Vec<_>>(), 0);
        }
        let packed = PackedStacks::new(&table);
        assert!(packed.exceptions.len() < 10 * 1_000, "{}", packed.exceptions.len());
        assert!(packed.unpack().iter().eq(table.iter()));
    }
}

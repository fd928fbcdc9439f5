//! Threads that allocate and free, and what a map must say about their blocks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{RwLock, mpsc};
use std::thread;

use fastrand::Rng;

use crate::scan::{HeapMap, HiddenRange};

/// Its start and its usable size.
pub(super) type Span = (u64, u64);

#[derive(Clone, Copy)]
pub(super) struct Malloc {
    /// Takes a size and an alignment.
    pub(super) allocate: fn(usize, usize) -> Span,
    pub(super) free: unsafe fn(u64),
}

impl Malloc {
    /// Full of words that look like sizes, and like pointers into it.
    fn any(self, rng: &mut Rng) -> Span {
        let bits = match rng.u32(..200) {
            0 => 21,
            1..10 => 16,
            10..50 => 12,
            _ => 7,
        };
        let alignment = if rng.u32(..10) == 0 { 1 << rng.u32(4..15) } else { 8 };
        let (start, size) = (self.allocate)(rng.usize(1..1 << bits), alignment);
        for index in 0..(size / 8).min(16) {
            let word = [0, rng.u64(2..40) * 16 + 1, start, rng.u64(..)][rng.usize(..4)];
            // SAFETY: the word is in the new block.
            unsafe { ((start + index * 8) as *mut u64).write(word) };
        }
        (start, size)
    }

    fn release(self, (start, _): Span) {
        // SAFETY: each block of this file's is released once, and never used again.
        unsafe { (self.free)(start) }
    }

    /// Gives `test` the kept and the freed blocks of several threads, which stay asleep with their caches full.
    pub(super) fn with_blocks(self, test: impl FnOnce(&[Span], &[Span])) {
        let (end, (sender, receiver)) = (RwLock::new(()), mpsc::sync_channel(3));
        thread::scope(|scope| {
            let _until_the_end = end.write().unwrap();
            for seed in 0..3 {
                let (end, sender) = (&end, sender.clone());
                scope.spawn(move || {
                    let (mut rng, mut blocks) = (Rng::with_seed(seed), Vec::with_capacity(2000));
                    blocks.extend((0..2000).map(|_| self.any(&mut rng)));
                    rng.shuffle(&mut blocks);
                    sender.send(blocks.clone()).unwrap();
                    blocks[1000..].iter().for_each(|block| self.release(*block));
                    sender.send(Vec::new()).unwrap();
                    drop(end.read());
                });
            }
            let all: Vec<Vec<Span>> = receiver.iter().take(6).filter(|blocks| !blocks.is_empty()).collect();
            let half = |from| Vec::from_iter(all.iter().flat_map(|blocks| blocks[from..][..1000].to_vec()));
            test(&half(0), &half(1000));
        });
    }

    /// Gives `test` blocks that stay, among others that come and go on threads that do so too.
    pub(super) fn with_churn(self, test: impl FnOnce(&[Span])) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let (is_over, (sender, receiver)) = (AtomicBool::new(false), mpsc::channel());
        thread::scope(|scope| {
            let _stop = Stop(&is_over);
            for seed in 0..3 {
                let (is_over, sender) = (&is_over, sender.clone());
                scope.spawn(move || {
                    let mut rng = Rng::with_seed(seed);
                    let mut blocks: Vec<Span> = (0..2000).map(|_| self.any(&mut rng)).collect();
                    rng.shuffle(&mut blocks);
                    sender.send(blocks.split_off(1500)).unwrap();
                    let mut replace_some = || {
                        for _ in 0..500 {
                            let index = rng.usize(..blocks.len());
                            self.release(blocks[index]);
                            blocks[index] = self.any(&mut rng);
                        }
                    };
                    while !is_over.load(Ordering::Relaxed) {
                        if seed == 0 {
                            thread::scope(|scope| scope.spawn(&mut replace_some).join().unwrap());
                        } else {
                            replace_some();
                        }
                    }
                });
            }
            test(&Vec::from_iter(receiver.iter().take(3).flatten()));
        });
    }
}

pub(super) fn covers(ranges: &[HiddenRange], address: u64) -> bool {
    ranges.iter().any(|range| range.get().contains(&address))
}

pub(super) fn assert_has(map: &HeapMap, blocks: &[Span]) {
    for &(start, size) in blocks {
        for address in [start, start + size / 2, start + size - 1] {
            let block = map.find(address);
            assert_eq!(block.map(|block| (block.start, block.size)), Some((start, size)), "at {address:x}");
            assert_eq!(map.block(block.unwrap().id), block);
        }
        assert!(covers(map.areas(), start) && covers(map.areas(), start + size - 1), "{start:x}");
    }
}

/// What holds for any map, however wrong the memory that it was made from.
pub(super) fn assert_is_sound(map: &HeapMap) {
    let mut end = 0;
    for block in map.blocks() {
        assert!(block.start >= end && block.size > 0 && (block.start | block.size) % 8 == 0, "{block:x?}");
        end = block.start + block.size;
    }
    for ranges in [map.areas(), map.private()] {
        assert!(ranges.is_sorted_by(|one, next| one.get().end <= next.get().start));
    }
    let mut all = Vec::from_iter(map.areas().iter().chain(map.private()).map(|range| range.get()));
    all.sort_by_key(|range| range.start);
    assert!(all.is_sorted_by(|one, next| one.end <= next.start));
}

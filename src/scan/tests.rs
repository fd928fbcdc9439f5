use std::cell::Cell;
use std::collections::BTreeSet;

use super::fake::{CONSTANTS, DEAD_STACK, FakeProcess, STACK, STATICS};
use super::*;
use crate::error::Error;

fn root_of(scan: &Scan, block: u64) -> &Label {
    let mut node = &scan.nodes[usize::from(scan.recorded[&Hidden::new(block)])];
    while node.parent != Node::TOP {
        node = &scan.nodes[usize::from(node.parent)];
    }
    &node.label
}

/// Gives the blocks, and those that a root leads to. Other words are small numbers, as lengths and capacities are.
fn random_graph(process: &FakeProcess, random: &mut fastrand::Rng) -> (Vec<u64>, BTreeSet<u64>) {
    let sizes = [8, 16, 24, 48, 64, 200, 1024, 4096, 5000, 70_000];
    let size =
        |random: &mut fastrand::Rng| sizes[random.usize(..sizes.len()).min(random.usize(..sizes.len()))];
    let blocks: Vec<u64> = (0..random.usize(1..400)).map(|_| process.named("f", size(random), &[])).collect();
    let roots = [(STATICS, 4096), (STACK, 4096)];
    let (mut pointers, density) = (std::collections::BTreeMap::new(), random.usize(2..12));
    let sources = blocks.iter().map(|&start| (start, process.size_of(start)));
    for (start, size) in sources.chain(roots.repeat(3)).chain([(DEAD_STACK, 4096)]) {
        for _ in 0..random.usize(..density) {
            let (location, target) =
                (start + random.u64(..size / 8) * 8, blocks[random.usize(..blocks.len())]);
            let (word, target) = match random.u8(..4) {
                0 => (1 << random.u8(..12), None),
                1 => (target + random.u64(..process.size_of(target)), Some(target)),
                _ => (target, Some(target)),
            };
            process.write(location, &[word]);
            pointers.insert(location, target);
        }
    }
    let (mut reachable, mut next) = (BTreeSet::new(), roots.to_vec());
    while let Some((start, size)) = next.pop() {
        let targets = pointers.range(start..start + size).filter_map(|(_, target)| *target);
        next.extend(targets.filter(|&it| reachable.insert(it)).map(|it| (it, process.size_of(it))));
    }
    (blocks, reachable)
}

#[test]
fn in_random_graphs_just_the_unreachable_blocks_are_lost_and_each_byte_counts_once() {
    let mut lost = 0;
    for seed in 0..150 {
        let process = FakeProcess::default();
        let (blocks, reachable) = random_graph(&process, &mut fastrand::Rng::with_seed(seed));
        let scan = scan(&process, &()).unwrap();
        for &block in &blocks {
            assert_eq!(*root_of(&scan, block) == Label::Lost, !reachable.contains(&block), "seed {seed}");
        }
        let bytes: u64 = blocks.iter().map(|&block| process.size_of(block)).sum();
        assert_eq!(scan.nodes.iter().map(|node| node.bytes).sum::<u64>(), bytes, "seed {seed}");
        lost += blocks.len() - reachable.len();
    }
    assert!((5_000..25_000).contains(&lost), "{lost}");
}

#[test]
fn a_heap_of_garbage_that_changes_under_the_scan_does_no_harm() {
    for seed in 0..40 {
        let scramble = move |process: &FakeProcess, maps: usize| {
            let mut random = fastrand::Rng::with_seed(100 * seed + maps as u64);
            let (blocks, _) = random_graph(process, &mut random);
            for &block in &blocks {
                let words = [0, 1, 15, 63, u64::MAX, CONSTANTS, block, blocks[0] + 512, random.u64(..)];
                let garbage =
                    (0..process.size_of(block).min(256) / 8).map(|_| words[random.usize(..words.len())]);
                process.write(block, &Vec::from_iter(garbage));
            }
            let old = Vec::from_iter(process.recorded.borrow().iter().map(|(block, _)| *block));
            old.into_iter().filter(|_| random.bool()).for_each(|block| process.free(block));
        };
        let mut process = FakeProcess::default();
        let (blocks, _) = random_graph(&process, &mut fastrand::Rng::with_seed(seed));
        process.after_map = Some(Box::new(scramble));
        let scan = scan(&process, &()).unwrap();
        assert!(scan.nodes.iter().map(|node| node.blocks).sum::<u64>() <= blocks.len() as u64);
    }
}

#[test]
fn a_list_that_grows_at_its_front_is_reached_through_its_new_nodes() {
    let mut process = FakeProcess::default();
    let head = (0..100).fold(0, |next, _| process.named("push", 1024, &[next]));
    process.write(STATICS, &[head]);
    let push =
        |process: &FakeProcess| process.write(STATICS, &[process.block(1024, &[process.word(STATICS)])]);
    process.after_map = Some(Box::new(move |process, _| (0..5).for_each(|_| push(process))));
    assert_eq!(*root_of(&scan(&process, &()).unwrap(), head), Label::Static(STATICS));
}

#[test]
fn a_pointer_that_was_missed_at_first_saves_its_block_even_from_free_memory() {
    for (place, at_map) in [(STACK, 1), (DEAD_STACK, 2)] {
        let mut process = FakeProcess::default();
        let below = process.named("below", 1 << 20, &[]);
        let (moving, lost) = (process.named("moving", 64, &[below]), process.named("lost", 1 << 20, &[]));
        process.write(DEAD_STACK + 64, &[lost]);
        process.after_map = Some(Box::new(move |process, maps| {
            process.write(place, &[if maps == at_map { moving } else { 0 }]);
        }));
        let scan = scan(&process, &()).unwrap();
        assert_eq!(
            [moving, below, lost].map(|it| root_of(&scan, it)),
            [&Label::Moved, &Label::Moved, &Label::Lost]
        );
    }
}

#[test]
fn a_container_that_moves_is_noticed_whether_it_was_read_before_or_after() {
    for moves_at in [0, 1, 99] {
        let mut process = FakeProcess::default();
        let entries = Vec::from_iter((0..300).map(|_| process.named("entry", 4096, &[])));
        let old = process.named("table", 32 << 10, &entries);
        process.write(STATICS, &[old]);
        process.named("lost", 1 << 20, &[]);
        process.after_map = Some(Box::new(move |process, maps| {
            if maps == moves_at {
                process.write(STATICS, &[process.block(64 << 10, &entries)]);
                process.free(old);
            }
        }));
        assert_eq!(scan(&process, &()).unwrap().has_moved_container, moves_at < 99, "{moves_at}");
    }
}

#[test]
fn waits_are_cut_short_only_where_one_register_could_hold_much() {
    let process = FakeProcess::default();
    (0..100).for_each(|_| _ = process.named("small", 4096, &[]));
    assert!(scan(&process, &()).unwrap().has_registers);
    assert_eq!(process.worst_interrupt.get(), Some(Interrupt::Tolerant));

    let large = process.named("large", 1 << 20, &[]);
    process.unread_threads.set(1);
    assert!(!scan(&process, &()).unwrap().has_registers);
    process.register.set(large);
    assert_eq!(*root_of(&scan(&process, &()).unwrap(), large), Label::Thread("sleeper".into()));
}

#[test]
fn a_scan_ends_when_its_limits_say_so_and_gives_back_what_it_reserved() {
    struct Counted(Cell<u64>, Cell<u32>);
    impl Limits for Counted {
        fn reserve(&self, bytes: u64) -> Result<()> {
            self.0.set(self.0.get() + bytes);
            Ok(())
        }
        fn release(&self, bytes: u64) {
            self.0.set(self.0.get() - bytes);
        }
        fn check(&self) -> Result<()> {
            self.1.get().checked_sub(1).map(|left| self.1.set(left)).ok_or_else(|| Error::busy("late"))
        }
    }
    let process = FakeProcess::default();
    process.write(STATICS, &[process.named("held", 2 << 20, &[])]);
    process.named("lost", 2 << 20, &[]);
    // A slow machine makes fewer passes over what seems lost, so a scan may need little more than this many.
    let outcomes = [0, 5, 10, 20, 1000].map(|checks| {
        let limits = Counted(Cell::new(0), Cell::new(checks));
        (scan(&process, &limits).is_ok(), limits.0.get())
    });
    assert_eq!(outcomes, [(false, 0), (false, 0), (false, 0), (false, 0), (true, 0)]);
}

use fastrand::Rng;

use super::builder::Builder;
use super::ranges::Ranges;
use super::{Block, HeapMap};
use crate::scan::HiddenRange;

/// A map of slabs, chunks and single blocks, and the start and the size of each live one.
fn random_heap(rng: &mut Rng) -> (HeapMap, Vec<(u64, u64)>) {
    let (mut builder, mut live) = (Builder::new(&()), Vec::new());
    let mut at = rng.u64(1..1 << 34) * 4096;
    for _ in 0..40 {
        match rng.u8(..3) {
            0 => {
                let (size, count) = ([8, 48, 4096, 14336][rng.usize(..4)], [512, 256, 7][rng.usize(..3)]);
                for _ in 0..rng.u8(1..4) {
                    let bits = [(); 8].map(|()| rng.u64(..));
                    builder.add_slab(at, size, count as u32, |word| bits[word as usize]).unwrap();
                    let used = (0..count).filter(|slot| bits[*slot as usize / 64] >> (slot % 64) & 1 != 0);
                    live.extend(used.map(|slot| (at + slot * size, size)));
                    at += size * count;
                }
            }
            1 => {
                for _ in 0..rng.u32(..300) {
                    let longest = [4, 40, 4000, 400_000][rng.usize(..4).min(rng.usize(..4))];
                    let (stride, is_live) = (rng.u64(2..longest) * 16, rng.bool());
                    if rng.u8(..10) > 0 {
                        builder.add_chunk(at, stride, is_live).unwrap();
                        live.extend(is_live.then_some((at, stride - 8)));
                    }
                    at += stride;
                }
            }
            _ => {
                let bits = rng.u32(1..31);
                let (start, size) = (at + rng.u64(..64) * 64, rng.u64(1..1 << bits) * 8);
                builder.add_block(start, size).unwrap();
                live.push((start, size));
                at = start + size;
            }
        }
        at = at.next_multiple_of(4096) + [0, 4096, 1 << 33][rng.usize(..3)];
    }
    (builder.finish().unwrap(), live)
}

fn assert_is_map_of(map: &HeapMap, live: &[(u64, u64)]) {
    let blocks: Vec<Block> = map.blocks().collect();
    assert!(blocks.iter().map(|block| (block.start, block.size)).eq(live.iter().copied()));
    let around =
        |&(start, size): &(u64, u64)| [start - 1, start, start + size / 2, start + size - 1, start + size];
    for address in live.iter().flat_map(around).chain([0, 1 << 48, u64::MAX]) {
        let before = &blocks[..blocks.partition_point(|block| block.start <= address)];
        let expected = before.last().filter(|block| address - block.start < block.size);
        assert_eq!(map.find(address), expected.copied(), "at {address:x}");
    }
    assert_eq!([map.block(map.id_limit()), map.block(u32::MAX)], [None, None]);
}

#[test]
fn a_map_agrees_with_a_plain_list() {
    for seed in 0..8 {
        let (map, live) = random_heap(&mut Rng::with_seed(seed));
        assert_is_map_of(&map, &live);
    }
    for blocks in [&[][..], &[(64, 8), (72, 16), (128, 8000), (8136, 8)]] {
        assert_is_map_of(&HeapMap::of_blocks(blocks), blocks);
    }
}

#[test]
fn a_slab_whose_slots_are_not_whole_words_is_left_out() {
    let mut builder = Builder::new(&());
    for (start, size) in [(4096, 0), (8192, 1092), (16384, 16)] {
        builder.add_slab(start, size, 2, |_| 0b10).unwrap();
    }
    assert_is_map_of(&builder.finish().unwrap(), &[(16400, 16)]);
}

#[test]
fn ranges_are_joined_and_cut() {
    let mut ranges = Ranges::default();
    for range in [50..60, 10..20, 15..30, 70..80, 30..35] {
        ranges.add(range, &()).unwrap();
    }
    let rest = ranges.without(&[0..12, 20..22, 34..55, 70..80].map(HiddenRange::new), &()).unwrap();
    assert_eq!(rest, [12..20, 22..34, 55..60].map(HiddenRange::new));
}

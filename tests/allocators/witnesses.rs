//! Blocks that are seldom sampled still get their names, and count for nothing.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Arc;

use heaplens_recorder::records::Block;
use heaplens_recorder::{ledger, sampler, tags, witness};

use crate::common::{in_own_process, output_of, own_process};

/// One sample in a pebibyte, so that whatever is listed is a witness.
const NO_SAMPLES: [(&str, &str); 1] = [("_RJEM_MALLOC_CONF", "lg_prof_sample:50")];

/// Short-lived blocks of many sizes, from many depths.
fn churn(count: usize) {
    #[inline(never)]
    fn below(depth: usize, size: usize) {
        match depth {
            0 => drop(black_box(Vec::<u8>::with_capacity(size))),
            _ => below(black_box(depth - 1), size),
        }
        black_box(());
    }
    (0..count).for_each(|nth| below(nth % 7, if nth % 101 == 0 { 70_000 } else { 1 + nth * 37 % 3000 }));
}

fn listed() -> Vec<(usize, Block)> {
    let (was_own, mut all) = (tags::set_own_work(true), Vec::new());
    ledger::reader().for_each_address(|row| all.push(row));
    tags::set_own_work(was_own);
    all
}

fn around<T>(listed: &[(usize, Block)], inside: *const T) -> Option<Block> {
    let holds = |(start, block): &&(usize, Block)| inside.addr().wrapping_sub(*start) < block.bytes as usize;
    listed.iter().find(holds).map(|(_, block)| *block)
}

#[test]
fn a_singleton_and_growing_containers_are_witnessed_amid_churn_and_count_for_nothing() {
    in_own_process(&NO_SAMPLES, || {
        churn(10_000);
        let (singleton, mut early) = (Arc::new([7_u64; 23]), Vec::<u32>::with_capacity(1));
        churn(100_000);
        assert!(!witness::is_listening());
        let (mut table, mut late) = (HashMap::new(), Vec::new());
        for key in 0..20_000_u64 {
            churn(10);
            table.insert(key, key);
            late.push(key);
            early.extend((key < 500).then_some(0));
            if key >= 4096 && key % 1000 == 0 {
                let listed = listed();
                assert!(around(&listed, &table[&0]).and(around(&listed, &late[0])).is_some(), "{key}");
            }
        }
        let listed = listed();
        let blocks =
            [around(&listed, &*singleton), around(&listed, &early[499]), around(&listed, &table[&0])];
        let [a, b, c] = blocks.map(|block| block.unwrap().site);
        assert!(a != b && b != c && a != c && listed.iter().all(|(_, block)| block.detail == 0));
        ledger::for_each_entry(&ledger::reader(), |_, values| panic!("{values:?}"));
        assert_eq!((ledger::peak().bytes, ledger::reader().missed()), (0, [0; 2]));
    });
}

#[test]
fn what_is_made_right_after_the_server_has_started_is_witnessed() {
    in_own_process(&NO_SAMPLES, || {
        crate::server();
        let state = Arc::new([7_u64; 23]);
        assert!(around(&listed(), &*state).is_some());
    });
}

#[test]
fn while_listening_a_leak_names_a_few_of_its_small_nodes() {
    in_own_process(&NO_SAMPLES, || {
        churn(100_000);
        let mut nodes = Vec::with_capacity(500);
        witness::listen();
        churn(200_000);
        for _ in 0..500 {
            nodes.push(Arc::new([0_u64; 4]));
            churn(20);
        }
        assert!(witness::is_listening());
        let listed = listed();
        assert_eq!(nodes.iter().filter_map(|node| around(&listed, Arc::as_ptr(node))).count(), 8);
        churn(60_000);
        assert!(!witness::is_listening());
        witness::listen();
        witness::stop_listening();
        assert!(!witness::is_listening());
    });
}

#[test]
fn there_are_none_of_heaplens_own_work_or_while_sampling_is_off() {
    in_own_process(&NO_SAMPLES, || {
        let is_witnessed = |size| {
            let block = black_box(Vec::<u8>::with_capacity(size));
            around(&listed(), block.as_ptr()).is_some()
        };
        assert!(is_witnessed(1 << 16));
        tags::set_own_work(true);
        assert!(!is_witnessed(1 << 17));
        tags::set_own_work(false);
        sampler::set(sampler::Settings { is_active: false, ..sampler::settings() });
        assert!(!is_witnessed(1 << 18));
    });
}

#[test]
fn only_a_block_that_stayed_as_it_was_keeps_its_mark() {
    let Some(mut child) = own_process(|| {
        let block = || black_box(Vec::<u64>::with_capacity(77));
        let (kept, replaced, mut resized) = (block(), block(), block());
        let reader = ledger::reader();
        reader.mark_all();
        drop(replaced);
        let successor = block();
        resized.shrink_to(76);
        let mut marked = Vec::new();
        reader.for_each_marked(|row| marked.push(row));
        let found = |rows: &[_]| [&kept, &successor, &resized].map(|it| around(rows, it.as_ptr()).is_some());
        assert_eq!((found(&listed()), found(&marked)), ([true; 3], [true, false, false]));
    }) else {
        return;
    };
    // As witnesses, and as samples.
    for options in ["lg_prof_sample:50", "lg_prof_sample:0"] {
        assert!(output_of(child.env("_RJEM_MALLOC_CONF", options)).contains("1 passed"));
    }
}

#[test]
fn a_block_that_is_by_turns_a_witness_and_a_sample_is_listed_once() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "lg_prof_sample:12")], || {
        let grown = |_| {
            let mut block = black_box(Vec::<u64>::with_capacity(3));
            (1..40).for_each(|step| block.reserve_exact(20 * step));
            block
        };
        let _held = Vec::from_iter((0..500).map(grown));
        churn(100_000);
        tags::set_own_work(true);
        let (mut listed, mut total) = (listed(), 0);
        ledger::for_each_entry(&ledger::reader(), |_, [.., bytes]| total += bytes);
        let amounts =
            listed.iter().map(|(_, block)| (f64::from_bits(block.detail) * block.bytes as f64).round());
        assert_eq!(amounts.sum::<f64>(), total as f64);
        listed.sort_by_key(|(address, _)| *address);
        assert!(listed.is_sorted_by(|(start, block), (next, _)| start + block.bytes as usize <= *next));
        assert!(listed.iter().any(|(_, block)| block.detail == 0) && total > 2 << 20);
    });
}

//! Growth that no single site shows, in a real process. It goes by the clock, as the history does, so its shape
//! is the same however busy the machine is.

use std::collections::HashMap;
use std::hint::black_box;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use heaplens::Config;
use serde_json::Value;

use crate::common::{get, in_own_process, wait_for_snapshots};
use crate::{MIB, functions, heaplens, serve, size};

fn watch(config: Config) -> SocketAddr {
    let address = serve(config.snapshot_interval(Duration::from_millis(500)));
    wait_for_snapshots(address, 1);
    address
}

/// Takes a step every half second, and then asks for the verdict.
fn grow(address: SocketAddr, steps: u32, mut step: impl FnMut()) -> Value {
    let started = Instant::now();
    for nth in 1..=steps {
        step();
        std::thread::sleep((Duration::from_millis(500) * nth).saturating_sub(started.elapsed()));
    }
    get(address, "/leaks").json()
}

#[test]
fn memory_outside_the_allocator_is_the_suspect_with_its_deadline_and_advice() {
    in_own_process(&[], || {
        let (address, mut mappings) = (watch(Config::new().memory_limit(1 << 30)), Vec::new());
        let report = grow(address, 30, || {
            let mut mapping = memmap2::MmapMut::map_anon(6 * MIB).unwrap();
            mapping.fill(1);
            mappings.push(mapping);
        });
        let [suspect] = &report["suspects"].as_array().unwrap()[..] else { panic!("{report}") };
        assert!(suspect["part"] == "outside_jemalloc" && size(&suspect["growth"]) > 40.0, "{report}");
        assert!(report["seconds_to_limit"].is_number(), "{report}");
        let gate = heaplens(&["leaks", &address.to_string(), "--fail-on-leak"]);
        assert!(gate.code == 1, "{}", gate.stdout);
        assert!(suspect["advice"].as_str().unwrap().contains("mmap"), "{suspect}");
    });
}

type Table = HashMap<usize, [u8; 1_016]>;

#[inline(never)]
fn add_customer(table: &mut Table) {
    table.insert(table.len(), black_box([1; 1_016]));
}

#[inline(never)]
fn add_guest(table: &mut Table) {
    table.insert(table.len(), black_box([2; 1_016]));
}

#[inline(never)]
fn add_partner(table: &mut Table) {
    table.insert(table.len(), black_box([3; 1_016]));
}

/// Each doubling falls to another inserter.
#[inline(never)]
fn register(table: &mut Table) {
    let inserters = [add_customer, add_guest, add_partner];
    inserters[table.capacity().max(1).ilog2() as usize % inserters.len()](table);
}

#[test]
fn a_table_that_moves_between_inserters_is_found_at_their_caller() {
    in_own_process(&[], || {
        let (address, mut table) = (watch(Config::new()), Table::new());
        let report = grow(address, 42, || (0..1_000).for_each(|_| register(&mut table)));
        assert_eq!(functions(&report["suspects"]), ["register"], "{report}");
    });
}

use super::*;
use crate::profile::{Metric, ProcessAddress};
use crate::scan::fake::{CODE, CONSTANTS, FakeProcess, STACK, STATICS};
use crate::scan::{Hidden, RecordedBlocks, scan};

const DROP: u64 = CODE + 16;
const TABLE: &str = "shop::login;hashbrown::raw::RawTable<T>::reserve_rehash";
const NOTE: &str = "shop::parse;alloc::string::String::from";

struct Names;

impl Symbols for Names {
    fn statics(&self, addresses: &[ProcessAddress]) -> Vec<Option<String>> {
        addresses.iter().map(|address| Some(format!("S{}", (address.0 - STATICS) / 64))).collect()
    }

    fn thread_locals(&self, offsets: &[u64]) -> Vec<Option<String>> {
        vec![None; offsets.len()]
    }

    fn generic_names(&self, addresses: &[ProcessAddress]) -> Vec<Vec<String>> {
        let name = |address: &ProcessAddress| match address.0 {
            CODE => "poll<shop::watch::{async_fn_env#0}, Handle>",
            DROP => "core::ptr::drop_in_place<shop::Mailer>",
            _ => "new<T>",
        };
        addresses.iter().map(|address| vec![name(address).to_owned()]).collect()
    }
}

/// Every recorded block is a sample that stands for itself.
fn holders(process: &FakeProcess) -> Holders {
    let (scan, recorded) = (scan(process, &()).unwrap(), process.recorded.borrow());
    let named = Profile::of_stacks(&Vec::from_iter(recorded.iter().map(|(_, stack)| (*stack, 0))));
    let mut stacks = Profile { locations: named.locations.clone(), ..Profile::new(Metric::live_heap()) };
    let id =
        |name: &str| named.locations.iter().position(|at| &*at.frames[0].function == name).unwrap() as u32;
    // `h2::store` is at line 7 of that package's store.rs.
    for location in &mut stacks.locations {
        let function = location.frames[0].function.clone();
        if let Some(module) = function.strip_prefix("h2::") {
            let file = format!("/u/.cargo/registry/src/index-1/h2-0.3.16/src/{module}.rs").into();
            location.frames = [Frame { function, file, line: 7 }].into();
        }
    }
    let record = |&(block, stack): &(u64, &str)| RecordedBlocks {
        node: scan.recorded[&Hidden::new(block)],
        stack: stacks.samples.add(&Vec::from_iter(stack.rsplit(';').map(id).map(LocationId)), &[], &[0, 0]),
        objects: 1.0,
        bytes: process.size_of(block) as f64,
    };
    let records = recorded.iter().map(record).collect();
    Holders::new(ScannedHeap { scan, stacks, records, interval: 1 << 19 }, &Names, Duration::default)
}

/// Each holder as `KiB entries function: path`, and then what is undecided.
fn lines(report: HolderReport) -> Vec<String> {
    let held = report.holders.iter().map(|it| {
        let path = Vec::from_iter(it.path.iter().map(|hop| &*hop.name)).join(" > ");
        let state = ["", "lost ", "cycle "][usize::from(!it.reachable) + usize::from(it.cycle)];
        format!("{} {} {}: {state}{path}", it.bytes >> 10, it.entries, it.function)
    });
    held.chain(
        report.undecided.iter().map(|it| format!("{} {}: {:?}", it.bytes >> 10, it.function, it.reason)),
    )
    .collect()
}

fn all_lines(process: &FakeProcess) -> Vec<String> {
    lines(holders(process).report(&ViewOptions::default()).unwrap())
}

fn notes(process: &FakeProcess, count: usize) -> Vec<u64> {
    (0..count).map(|_| process.named(NOTE, 1024, &[])).collect()
}

/// A node's second word points to the next, and its third to the one before.
fn link_both_ways(process: &FakeProcess, nodes: &[u64]) {
    for pair in nodes.windows(2) {
        process.write(pair[0] + 8, &[pair[1]]);
        process.write(pair[1] + 16, &[pair[0]]);
    }
}

/// As hashbrown lays it out, with eight bytes to a bucket. Gives the words that point to it.
fn table(process: &FakeProcess, full: &[u64], removed: &[u64]) -> [u64; 2] {
    let buckets = (full.len() + removed.len()).next_power_of_two().max(512);
    let mut words = [full, removed].concat();
    words.resize(buckets, 0);
    words.reverse();
    let control = |word: usize| {
        u64::from_ne_bytes(std::array::from_fn(|nth| if 8 * word + nth < full.len() { 7 } else { 0xff }))
    };
    words.extend((0..buckets / 8).map(control));
    [process.named(TABLE, 10 * buckets as u64, &words) + 8 * buckets as u64, buckets as u64 - 1]
}

#[test]
fn two_tables_of_one_size_come_apart_and_a_removed_entry_holds_nothing() {
    let process = FakeProcess::default();
    let (kept, other) = (notes(&process, 300), notes(&process, 100));
    let [first, second] = [table(&process, &kept, &other), table(&process, &other, &kept)];
    process.recorded.borrow_mut().pop();
    process.write(
        STATICS,
        &[process.named("shop::main;alloc::sync::Arc<T>::new", 64, &[first, second].concat())],
    );
    let expected = [
        "305 300 shop::parse: static S0 > an Arc allocated at shop::main > a table grown at shop::login",
        "105 100 shop::parse: static S0 > an Arc allocated at shop::main > a table of 5.0 KiB > strings allocated at shop::parse",
    ];
    assert_eq!(all_lines(&process), expected);
}

#[test]
fn a_hop_names_the_dependency_that_allocated_it_and_a_line_that_all_its_blocks_share() {
    const STORE: &str = "shop::serve;h2::poll;h2::store;slab::Slab<T>::insert";
    const BUFFER: &str = "shop::serve;h2::poll;h2::buffer;slab::Slab<T>::insert";
    let paths = |stacks: &[&'static str], entries: usize| {
        let process = FakeProcess::default();
        let slab = |stack: &&'static str| process.named(stack, 4096, &notes(&process, entries));
        process
            .write(STATICS, &[process.named("shop::main", 1024, &Vec::from_iter(stacks.iter().map(slab)))]);
        all_lines(&process).join("\n")
    };
    let apart = paths(&[STORE, BUFFER], 200);
    for line in ["store.rs:7", "buffer.rs:7"] {
        assert!(apart.contains(&format!("a table grown by h2 ({line}) at shop::serve")), "{apart}");
    }
    let together = paths(&[STORE, BUFFER].repeat(32), 20);
    assert!(together.contains("tables grown by h2 at shop::serve"), "{together}");
}

#[test]
fn a_list_is_one_hop_and_a_stale_pointer_into_its_middle_takes_none_of_it() {
    let process = FakeProcess::default();
    let (mut nodes, stack) = (vec![0], "shop::publish;tokio::sync::mpsc::block::Block<T>::grow");
    for _ in 0..100 {
        nodes.push(process.named(stack, 64, &[&notes(&process, 3)[..], &nodes[nodes.len() - 1..]].concat()));
    }
    process.write(STATICS, &[process.named("shop::buffer", 8192, &[nodes[70]])]);
    let far = [32, 48, 80, 96].into_iter().fold(nodes[100], |next, size| process.block(size, &[next]));
    process.write(STACK, &[far]);
    let found = all_lines(&process);
    assert!(
        found.len() == 1 && found[0].starts_with("306 300 shop::parse: thread main > a block of 96 B"),
        "{found:?}"
    );
    assert!(found[0].ends_with("a block of 32 B > a channel's queue grown at shop::publish"), "{found:?}");
}

#[test]
fn stuck_tasks_take_neither_the_shared_state_nor_a_cache_that_their_stale_words_point_into() {
    let process = FakeProcess::default();
    let entries = Vec::from_iter((0..300).map(|_| process.named("shop::put", 32, &notes(&process, 1))));
    link_both_ways(&process, &entries);
    let app = process.named("shop::main", 64, &[&table(&process, &entries, &[])[..], &entries[..1]].concat());
    process.write(CONSTANTS, &[[CODE; 7].as_slice(), &[960, 32, 40]].concat());
    let task = |next, nth: usize| {
        process.named("shop::subscribe", 1024, &[0, next, CONSTANTS, entries[1 + nth % 7], app])
    };
    process.write(STATICS, &[(0..200).fold(0, task)]);
    let router = [48, 80, 96].into_iter().fold(app, |next, size| process.block(size, &[next]));
    process.write(STACK, &[entries[9], router]);
    let found = all_lines(&process);
    assert!(found[0].starts_with("313 300 shop::parse: thread main > "), "{found:?}");
    assert_eq!(found[1..], ["200 200 shop::subscribe: task shop::watch"]);
}

#[test]
fn stale_words_in_another_table_take_nothing_of_a_cache() {
    let process = FakeProcess::default();
    let sessions = Vec::from_iter((0..100).map(|_| process.named("shop::copy", 1024, &[])));
    let entries = Vec::from_iter((0..300).map(|_| process.named("shop::put", 32, &notes(&process, 1))));
    link_both_ways(&process, &entries);
    process.write(STATICS, &table(&process, &[&sessions, &entries[100..200]].concat(), &[]));
    process.write(
        STATICS + 64,
        &[process.block(64, &[&table(&process, &entries, &[])[..], &entries[..1]].concat())],
    );
    let found = all_lines(&process);
    assert!(found[0].starts_with("313 300 shop::parse: static S1 > "), "{found:?}");
    assert!(found[1].starts_with("105 200 shop::copy: static S0 > "), "{found:?}");
}

#[test]
fn a_cache_whose_list_cannot_be_walked_from_its_ends_goes_to_its_table() {
    let process = FakeProcess::default();
    let buffer = process.named("shop::buffer", 32 << 10, &[]);
    let nodes = Vec::from_iter((0..300).map(|_| process.named("shop::remember", 32, &[])));
    for (nth, note) in notes(&process, 300).into_iter().enumerate() {
        process.write(nodes[nth], &[nodes[(nth + 1) % 300], nodes[(nth + 299) % 300], note]);
    }
    process.write(buffer, &[nodes[70]]);
    process.write(STATICS, &[buffer]);
    process.write(STATICS + 64, &table(&process, &nodes[..3].repeat(100), &[]));
    process.write(STATICS + 128, &table(&process, &nodes, &[]));
    assert_eq!(all_lines(&process), ["314 300 shop::parse: static S2 > a table grown at shop::login"]);
}

#[test]
fn a_cache_goes_to_its_table_though_stale_words_reach_both_ends_of_its_list_first() {
    let process = FakeProcess::default();
    let nodes = Vec::from_iter((0..302).map(|_| process.named("shop::remember", 32, &[])));
    link_both_ways(&process, &nodes);
    let (ends, members) = ([nodes[0], nodes[301]], &nodes[1..301]);
    members.iter().zip(notes(&process, 300)).for_each(|(&node, note)| process.write(node, &[note]));
    let app = process.named("shop::main", 64, &[table(&process, members, &[]), ends].concat());
    process.write(STATICS, &[process.named("shop::channel", 512, &ends)]);
    process.write(STACK, &[app, process.block(8192, &[app])]);
    let found = all_lines(&process);
    assert!(found.len() == 1 && found[0].starts_with("314 300 shop::parse: thread main > "), "{found:?}");
    assert!(found[0].ends_with("a table grown at shop::login"), "{found:?}");
}

#[test]
fn a_cache_keeps_its_entries_when_each_has_stale_pointers_too() {
    let process = FakeProcess::default();
    let cached = notes(&process, 100);
    let session = |nth: usize| process.named("shop::copy", 512, &[cached[nth % 100]]);
    process.write(STATICS, &table(&process, &Vec::from_iter((0..400).map(session)), &[]));
    process.write(STACK, &[process.block(64, &table(&process, &cached, &[]))]);
    let found = all_lines(&process);
    assert!(found[0].starts_with("205 400 shop::copy: static S0 > "), "{found:?}");
    assert!(found[1].starts_with("105 100 shop::parse: thread main > "), "{found:?}");
}

#[test]
fn a_large_table_keeps_its_entries_when_the_path_to_it_has_blocks_of_their_sizes() {
    let process = FakeProcess::default();
    let entry = |_| process.named("shop::copy", 64, &[process.named(NOTE, 256, &[])]);
    let app = process.block(96, &table(&process, &Vec::from_iter((0..2000).map(entry)), &[]));
    process.write(STATICS, &[process.block(64, &[process.block(256, &[app])])]);
    let found = all_lines(&process);
    assert!(found.len() == 1 && found[0].starts_with("645 2000 shop::parse: static S0 > "), "{found:?}");
}

#[test]
fn a_stale_word_that_appears_during_the_scan_takes_nothing_from_an_owner() {
    let mut process = FakeProcess::default();
    let (busy, kept) = (process.named("shop::busy", 64, &[]), notes(&process, 200));
    process.write(STATICS, &[busy]);
    process.write(STATICS + 64, &table(&process, &kept, &[]));
    let reads = std::cell::Cell::new(0);
    process.before_read = Some(Box::new(move |process, address| {
        // The statics are read last while referrers are counted.
        if address == STATICS && reads.replace(reads.get() + 1) == 1 {
            process.write(busy, &kept[..8]);
        }
    }));
    assert_eq!(all_lines(&process), ["205 200 shop::parse: static S1 > a table grown at shop::login"]);
}

#[test]
fn a_path_goes_on_through_many_blocks_if_one_of_them_holds_it_all() {
    let process = FakeProcess::default();
    let mut routes = Vec::from_iter((0..10).map(|_| process.named("shop::route", 64, &[])));
    routes.push(process.block(64, &table(&process, &notes(&process, 100), &[])));
    process.write(STATICS, &table(&process, &routes, &[]));
    let found = all_lines(&process);
    assert!(found[0].starts_with("105 100 shop::parse: "), "{found:?}");
}

#[test]
fn a_count_of_one_before_a_pointer_is_no_vector() {
    let process = FakeProcess::default();
    process.write(STATICS, &[(0..100).fold(0, |next, _| process.named("shop::push", 1024, &[1, next, 0]))]);
    assert!(all_lines(&process)[0].starts_with("100 0 shop::push: static S0 > "));
}

#[test]
fn a_few_shards_are_a_hop_and_the_many_entries_are_not() {
    let process = FakeProcess::default();
    let session = |_| process.named("shop::session", 64, &notes(&process, 4));
    let shard = |_| table(&process, &Vec::from_iter((0..20).map(session)), &[]);
    process.write(STATICS, &[process.block(128, &Vec::from_iter((0..8).flat_map(shard)))]);
    assert_eq!(
        all_lines(&process),
        ["690 160 shop::parse: static S0 > a block of 128 B > tables grown at shop::login"]
    );
}

#[test]
fn tasks_and_trait_objects_are_named_by_their_vtables() {
    let process = FakeProcess::default();
    process.write(CONSTANTS, &[[CODE; 7].as_slice(), &[960, 32, 40]].concat());
    process.write(CONSTANTS + 256, &[DROP, 48, 8, CODE + 32]);
    let tasks = (0..200).fold(0, |next, _| process.named("shop::subscribe", 1024, &[0, next, CONSTANTS]));
    let mailer = process.block(48, &[process.named("shop::queue", 100 << 10, &[])]);
    process.write(STATICS, &[tasks, mailer, CONSTANTS + 256]);
    let expected = [
        "200 200 shop::subscribe: task shop::watch",
        "100 0 shop::queue: static S0 > Mailer > a block allocated at shop::queue",
    ];
    assert_eq!(all_lines(&process), expected);
}

#[test]
fn a_cycle_is_shown_whichever_block_comes_first_and_stale_pointers_do_not_hold_it() {
    let process = FakeProcess::default();
    let cart = |nth: usize| {
        let new_lines = || process.named("shop::add;alloc::vec::Vec<T>::push", 128, &[]);
        let early = nth.is_multiple_of(2).then(new_lines);
        let (cart, lines) =
            (process.named("shop::cart;alloc::sync::Arc<T>::new", 64, &[]), early.unwrap_or_else(new_lines));
        process.write(cart, &[lines]);
        process.write(lines, &[cart, process.named("shop::tiers", 1856, &[])]);
        lines
    };
    let carts: Vec<u64> = (0..200).map(cart).collect();
    process.write(STATICS, &[process.named("shop::buffer", 8192, &carts[..50])]);
    let found = all_lines(&process);
    assert!(found[0].starts_with("300 150 shop::tiers: cycle "), "{found:?}");
    let hops = ["an Arc allocated at shop::cart", "a vector grown at shop::add"];
    assert!(hops.iter().all(|hop| found[0].contains(hop)), "{found:?}");
    assert!(found.len() == 2 && found[1] == "100 shop::tiers: Stale", "{found:?}");
}

#[test]
fn lost_blocks_and_the_members_of_a_cycle_come_apart_though_they_have_one_size() {
    let process = FakeProcess::default();
    for nth in 0..400 {
        process.named(if nth % 4 == 0 { "shop::b" } else { "shop::a" }, 1024, &[]);
    }
    for _ in 0..50 {
        let first = process.named("shop::cart", 2048, &[]);
        process.write(first, &[process.named("shop::line", 2048, &[first])]);
    }
    let found = all_lines(&process);
    assert_eq!(found[0], "300 0 shop::a: lost a block allocated at shop::a");
    assert!(["cycle ", "at shop::cart", "at shop::line"].iter().all(|it| found[1].contains(it)), "{found:?}");
    assert_eq!(found[2..], ["100 0 shop::b: lost a block allocated at shop::b"]);
}

#[test]
fn leaks_that_share_a_helper_come_apart() {
    let process = FakeProcess::default();
    for (count, stack, size) in [(200, "shop::connect", 64), (100, "shop::grow", 96)] {
        for _ in 0..count {
            let first = process.named(stack, size, &[]);
            process.write(first, &[process.named(stack, size, &[first]), notes(&process, 1)[0]]);
        }
    }
    let expected = [
        "225 200 shop::parse: cycle a block allocated at shop::connect",
        "118 100 shop::parse: cycle a block allocated at shop::grow",
    ];
    assert_eq!(all_lines(&process), expected);
}

#[test]
fn two_tables_that_grow_at_one_line_stay_apart_and_a_bounded_channel_is_no_vector() {
    let process = FakeProcess::default();
    let [first, second] = [300, 200].map(|count| table(&process, &notes(&process, count), &[]));
    let slots = Vec::from_iter(notes(&process, 128).into_iter().flat_map(|note| [0, note, 0, 0]));
    let channel = [512, 256, process.named("shop::open", 4096, &slots), 128];
    process.write(STATICS, &[process.block(128, &[&first[..], &second, &channel].concat())]);
    let sizes = Vec::from_iter(all_lines(&process).into_iter().map(|line| line[..7].to_owned()));
    assert_eq!(sizes, ["305 300", "205 200", "132 128"]);
}

#[test]
fn a_queue_that_is_consumed_during_the_scan_is_never_called_lost() {
    for is_head_seen in [true, false] {
        let mut process = FakeProcess::default();
        let second = (0..200).fold(0, |next, _| process.named("shop::send", 1024, &[next]));
        let (first, channel) = (process.named("shop::send", 1024, &[second]), process.block(64, &[]));
        process.write(STATICS, &[channel]);
        process.after_map = Some(Box::new(move |process, maps| {
            if maps == 1 {
                process.free(first);
                process.write(first, &[0]);
                process.write(channel, &[if is_head_seen { second } else { 0 }]);
            }
        }));
        let found = all_lines(&process);
        let words = if is_head_seen { "shop::send: static S0 > " } else { ": Moved" };
        assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
    }
}

#[test]
fn a_note_says_if_much_was_replaced_meanwhile() {
    let process = FakeProcess::default();
    process.write(STATICS, &[process.named("shop::load", 1 << 20, &[])]);
    let notes = || holders(&process).report(&ViewOptions::default()).unwrap().notes;
    assert_eq!(notes(), [ONE_WAY]);
    process.block(9 << 20, &[]);
    assert!(notes()[0].starts_with("9.0 MiB of 10.0 MiB was freed or replaced"), "{:?}", notes());
}

#[test]
fn a_ring_that_a_static_holds_is_reachable() {
    let process = FakeProcess::default();
    let first = process.named("shop::link", 1024, &[]);
    let last = (0..99).fold(first, |next, _| process.named("shop::link", 1024, &[next]));
    process.write(first, &[last]);
    process.write(STATICS, &[first]);
    let found = all_lines(&process);
    assert!(found.len() == 1 && found[0].starts_with("100 0 shop::link: static S0 > "), "{found:?}");
}

#[test]
fn one_lost_block_is_undecided_while_a_thread_may_have_it_in_a_register() {
    let process = FakeProcess::default();
    process.named("shop::load;alloc::vec::Vec<T>::with_capacity", 2048, &notes(&process, 100));
    assert_eq!(all_lines(&process), ["102 1 shop::parse: lost a vector allocated at shop::load"]);
    process.unread_threads.set(1);
    assert!(all_lines(&process)[0].ends_with(": Registers"));
}

#[test]
fn views_and_suspects_show_the_same_bytes() {
    let process = FakeProcess::default();
    let mixed =
        [notes(&process, 200), Vec::from_iter((0..50).map(|_| process.named("shop::copy", 1024, &[])))];
    process.write(STATICS, &table(&process, &mixed.concat(), &[]));
    process.write(STATICS + 64, &[process.named("shop::queue", 1024, &notes(&process, 100))]);
    let holders = holders(&process);
    let focused = |text| ViewOptions { focus: Pattern::new(text).ok(), ..ViewOptions::default() };
    assert_eq!(
        holders.view(&focused("S1")).unwrap().profile.to_stacks(1),
        [
            ("static S1;a block allocated at shop::queue;shop::parse".to_owned(), 100 << 10),
            ("static S1;a block allocated at shop::queue;shop::queue".to_owned(), 1 << 10)
        ]
    );
    for options in
        [ViewOptions::default(), focused("shop::copy"), ViewOptions { all_frames: true, ..focused("String") }]
    {
        assert_eq!(holders.view(&options).unwrap().total() as u64, holders.report(&options).unwrap().total);
    }
    assert_eq!(
        lines(holders.of_suspect("shop::copy", None, None)),
        ["50 0 shop::copy: static S0 > a table grown at shop::login"]
    );
    assert_eq!(holders.of_suspect("shop::parse", None, None).holders.len(), 2);
}

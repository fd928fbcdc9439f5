//! Made-up services behind every cap, and scrapers that subtract as Alloy does.

use std::collections::{BTreeMap, HashMap};

use super::*;
use crate::profile::{
    EVICTED, Label, Location, LocationId, Metric, Period, ProcessAddress, ProcessId, REMAINDER,
};

const BLOCK: i64 = 1000;
const ROOMY: Limits = Limits { samples: usize::MAX, bytes: usize::MAX };
/// A row counts as ten bytes.
const TIGHT: Limits = Limits { samples: 120, bytes: 1000 };

/// A ledger, whose stacks are numbers. Stacks `2n` and `2n + 1` differ only in a frame that `skip=leaf` cuts.
#[derive(Default)]
struct Service {
    /// Blocks that were allocated since the stack came, and that are live.
    ledger: BTreeMap<u64, (i64, i64)>,
    evicted: i64,
    /// Never evicted or cleared.
    truth: HashMap<u64, i64>,
    generation: u64,
}

impl Service {
    fn allocate(&mut self, stack: u64, blocks: i64, kept: i64) {
        let (allocated, live) = self.ledger.entry(stack).or_default();
        (*allocated, *live) = (*allocated + blocks, *live + kept);
        *self.truth.entry(stack).or_default() += blocks * BLOCK;
    }

    fn free(&mut self, stack: u64) {
        self.ledger.entry(stack).and_modify(|(_, live)| *live = 0);
    }

    fn evict(&mut self, stack: u64) {
        if let Some(&(allocated, 0)) = self.ledger.get(&stack) {
            self.ledger.remove(&stack);
            self.evicted += allocated;
        }
    }

    fn live(&self, stack: u64) -> i64 {
        self.ledger.get(&stack).map_or(0, |(_, live)| live * BLOCK)
    }

    /// With as many stacks as the memory budget allows.
    fn heap(&self, max_stacks: usize) -> Profile {
        let mut heap = Profile::new(Metric::whole_heap());
        heap.identity = Some(Identity { process: ProcessId::default(), generation: self.generation });
        heap.period = Some(Period::bytes(BLOCK as u64));
        let mut stacks: Vec<_> = self.ledger.iter().collect();
        stacks.sort_by_key(|(_, (allocated, live))| std::cmp::Reverse((*live, *allocated)));
        let mut ids: HashMap<u64, LocationId> = HashMap::new();
        let mut at = |heap: &mut Profile, address, name| {
            let location = || Location { address: ProcessAddress(address), ..Location::named(name) };
            *ids.entry(address).or_insert_with(|| heap.add_location(location()))
        };
        let values = |allocated: i64, live: i64| [allocated, allocated * BLOCK, live, live * BLOCK];
        for (rank, (stack, &(allocated, live))) in stacks.into_iter().enumerate() {
            let frames = if rank < max_stacks {
                vec![at(&mut heap, 10 + stack % 2, "leaf"), at(&mut heap, 100 + stack / 2, "site")]
            } else {
                vec![at(&mut heap, 0, REMAINDER)]
            };
            heap.samples.add(&frames, &[], &values(allocated, live));
        }
        if self.evicted > 0 {
            let stack = [at(&mut heap, 1, EVICTED)];
            heap.samples.add(&stack, &[], &values(self.evicted, 0));
        }
        heap
    }

    /// A few stacks are hot, and a long tail drifts.
    fn run(&mut self, random: &mut fastrand::Rng, step: u64) {
        (0..6).for_each(|stack| self.allocate(stack, random.i64(20..60), 0));
        for _ in 0..15 {
            let stack = 6 + (step + random.u64(..150)) % 300;
            self.allocate(stack, random.i64(1..3), random.i64(..).rem_euclid(4) / 3);
        }
        (0..15).for_each(|_| self.free(random.u64(..306)));
        (0..8).for_each(|_| self.evict(random.u64(6..306)));
    }
}

fn addresses(profile: &Profile, stack: &[LocationId]) -> Vec<u64> {
    stack.iter().map(|&id| profile.location(id).address.0).collect()
}

/// The service's stacks that a row stands for. A remainder has none.
fn stacks_of(addresses: &[u64]) -> Vec<u64> {
    match *addresses {
        [leaf, site] => vec![2 * (site - 100) + leaf - 10],
        [site] if site >= 100 => vec![2 * (site - 100), 2 * (site - 100) + 1],
        _ => Vec::new(),
    }
}

fn value_of(profile: &Profile, stack: u64, metric: usize) -> i64 {
    let own = profile.samples.iter().filter(|row| stacks_of(&addresses(profile, row.stack)).contains(&stack));
    own.map(|row| row.values[metric]).sum()
}

#[derive(Default)]
struct Scraper {
    /// Alloy never does, but one that has just started is no wiser.
    forgets: bool,
    seen: HashMap<(Vec<u64>, Vec<Label>), i64>,
    /// As of its last scrape.
    truth: Option<HashMap<u64, i64>>,
    booked: i64,
    named: i64,
    allocated: i64,
}

impl Scraper {
    /// No row may fall, or grow by more than its stacks allocated.
    fn subtract(&mut self, profile: &Profile, service: &Service) {
        let rows: HashMap<_, _> = (profile.samples.iter())
            .map(|row| ((addresses(profile, row.stack), row.labels.to_vec()), row.values[1]))
            .collect();
        assert_eq!(rows.len(), profile.samples.len());
        if let Some(before) = self.truth.replace(service.truth.clone()) {
            let grown = |stack| service.truth.get(stack).unwrap_or(&0) - before.get(stack).unwrap_or(&0);
            for (key, bytes) in &rows {
                let (delta, stacks) = (bytes - self.seen.get(key).unwrap_or(&0), stacks_of(&key.0));
                let most = stacks.iter().map(|stack| service.truth.get(stack).unwrap_or(&0)).sum::<i64>()
                    - stacks.iter().map(|stack| before.get(stack).unwrap_or(&0)).sum::<i64>();
                assert!(delta >= 0 && (stacks.is_empty() || delta <= most), "{key:?}: {delta} of {most}");
                self.booked += delta;
                self.named += if stacks.is_empty() { 0 } else { delta };
            }
            self.allocated += service.truth.keys().map(grown).sum::<i64>();
        }
        if self.forgets {
            self.seen.clear();
        }
        self.seen.extend(rows);
    }
}

struct Server {
    scrapes: Scrapes,
    now: Instant,
    limits: Limits,
}

impl Server {
    fn new(limits: Limits) -> Self {
        Self { scrapes: Scrapes::default(), now: Instant::now(), limits }
    }

    fn scrape(&mut self, heap: Profile, skip: Option<&str>) -> Profile {
        self.now += Duration::from_secs(15);
        let (live, skip) = (heap.total(3), skip.map(|skip| Pattern::new(skip).unwrap()));
        let write = |profile: &Profile| (profile.clone(), 10 * profile.samples.len());
        let shown = self.scrapes.answer(heap, skip, self.now, self.limits, write).unwrap();
        assert!(shown.samples.len() <= self.limits.samples.min(self.limits.bytes / 10));
        assert_eq!(shown.total(3), live);
        shown
    }
}

#[test]
fn below_every_cap_a_scrape_has_the_ledgers_numbers() {
    let (mut service, mut server) = (Service::default(), Server::new(ROOMY));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        (0..9).for_each(|_| service.allocate(random.u64(..99), 2, 1));
        service.free(random.u64(..99));
        let rows = |profile: &Profile| -> BTreeMap<_, _> {
            let rows = profile.samples.iter();
            rows.map(|row| (addresses(profile, row.stack), (row.labels.to_vec(), row.values.to_vec())))
                .collect()
        };
        let heap = service.heap(usize::MAX);
        let shown = server.scrape(heap.clone(), None);
        assert_eq!((rows(&shown), shown.notes), (rows(&heap), vec![]));
    }
}

#[test]
fn past_every_cap_a_scraper_books_exactly_what_was_allocated() {
    for (seed, skip) in (0..6).zip([None, Some("leaf")].into_iter().cycle()) {
        let (mut service, mut server) = (Service::default(), Server::new(TIGHT));
        let mut random = fastrand::Rng::with_seed(seed);
        (0..306).for_each(|stack| service.allocate(stack, random.i64(1..500), 0));
        let mut scrapers = [false, true, false].map(|forgets| Scraper { forgets, ..Scraper::default() });
        for step in 0..80 {
            if step == 60 {
                (service.ledger, service.evicted, service.generation) = (BTreeMap::new(), 0, 1);
            }
            service.run(&mut random, step);
            let heap = service.heap(if seed < 2 { usize::MAX } else { random.usize(70..250) });
            let (ever, shown) = (heap.total(1), server.scrape(heap, skip));
            let has_note = shown.notes.iter().any(|note| note.contains("leave out"));
            assert_eq!(shown.total(1) < ever, has_note);
            assert!(shown.total(1) == ever || step > 0);
            // The last one starts late.
            for scraper in &mut scrapers[..if step < 30 { 2 } else { 3 }] {
                scraper.subtract(&shown, &service);
                assert_eq!(scraper.booked, scraper.allocated, "seed {seed}, step {step}");
            }
        }
        assert!(scrapers[0].named > scrapers[0].allocated * 8 / 10, "seed {seed}");
    }
}

#[test]
fn two_scrapers_in_turn_are_both_right() {
    let (mut service, mut server) = (Service::default(), Server::new(TIGHT));
    let (mut random, mut scrapers) = (fastrand::Rng::with_seed(7), <[Scraper; 2]>::default());
    for step in 0..120 {
        (0..12).for_each(|_| service.allocate(2 * step + random.u64(..200), 1, 0));
        let scraper = &mut scrapers[usize::from(step % 3 == 0)];
        scraper.subtract(&server.scrape(service.heap(usize::MAX), None), &service);
        assert_eq!(scraper.booked, scraper.allocated, "step {step}");
    }
    assert!(scrapers[0].seen.len() > 2 * 100, "no row gave way");
}

#[test]
fn a_late_leak_or_hot_stack_is_named_at_once_among_busy_rows() {
    let (mut service, mut server) = (Service::default(), Server::new(TIGHT));
    for step in 0..4 {
        (0..300).for_each(|stack| service.allocate(stack, 1, 1));
        if step == 3 {
            service.allocate(500, 100, 0);
            service.allocate(600, 100, 100);
        }
        let shown = server.scrape(service.heap(usize::MAX), None);
        let expected = if step == 3 { 100 * BLOCK } else { 0 };
        assert_eq!([value_of(&shown, 500, 1), value_of(&shown, 600, 3)], [expected; 2]);
    }
}

#[test]
fn stacks_that_come_and_go_add_few_rows_to_alloys_memory() {
    let (mut service, mut server) = (Service::default(), Server::new(TIGHT));
    let mut alloy = Scraper::default();
    for step in 0..60 {
        (0..50).for_each(|stack| service.allocate(50 * (step % 2) + stack, 1, 0));
        alloy.subtract(&server.scrape(service.heap(usize::MAX), None), &service);
        (0..100).for_each(|stack| service.evict(stack));
    }
    assert_eq!(alloy.booked, alloy.allocated);
    assert!((200..450).contains(&alloy.seen.len()), "{}", alloy.seen.len());
}

#[test]
fn a_scraper_outlasts_other_patterns_but_not_a_long_pause() {
    let (mut service, mut server) = (Service::default(), Server::new(ROOMY));
    (0..2).for_each(|stack| service.allocate(stack, 5, 0));
    server.scrape(service.heap(9), None);
    service.evict(0);
    assert_eq!(server.scrape(service.heap(9), None).total(1), 5 * BLOCK);
    for pattern in ["a", "b", "c", "d", "e"] {
        assert_eq!(server.scrape(service.heap(9), Some(pattern)).total(1), 10 * BLOCK);
    }
    assert_eq!((server.scrape(service.heap(9), None).total(1), server.scrapes.0.len()), (5 * BLOCK, 4));
    server.now += MAX_PAUSE;
    assert_eq!(server.scrape(service.heap(9), None).total(1), 10 * BLOCK);
}

#[test]
fn a_delta_has_whole_totals_and_no_stack_moves_more_than_it_did() {
    let (mut service, mut random) = (Service::default(), fastrand::Rng::with_seed(3));
    (0..306).for_each(|stack| service.allocate(stack, random.i64(1..500), 0));
    for step in 0..100 {
        let (leak, released) = (1000 + step, 999 + step);
        let mut heap = |service: &Service| service.heap([20, 100, 200, usize::MAX][random.usize(..4)]);
        let (first, truth) = (heap(&service), service.truth.clone());
        let live: HashMap<u64, i64> = truth.keys().map(|&stack| (stack, service.live(stack))).collect();
        service.run(&mut fastrand::Rng::with_seed(step), step);
        service.allocate(leak, 900, 900);
        service.free(released);
        service.evict(released);
        let second = heap(&service);
        let totals = [0, 1, 2, 3].map(|metric| second.total(metric) - first.total(metric));

        let change = Baseline::new(&first).change_to(second);
        assert_eq!([1, 2, 3].map(|metric| change.total(metric)), totals[1..]);
        for row in change.samples.iter() {
            assert!(row.values[0] >= 0 && row.values[1] >= 0);
            for stack in stacks_of(&addresses(&change, row.stack)) {
                assert!(row.values[1] <= service.truth[&stack] - truth.get(&stack).unwrap_or(&0));
                let moved = service.live(stack) - live.get(&stack).unwrap_or(&0);
                assert!((moved.min(0)..=moved.max(0)).contains(&row.values[3]), "{stack} at {step}");
            }
        }
        assert!(value_of(&change, leak, 3) > 890 * BLOCK);
        assert!(step == 0 || value_of(&change, released, 3) < -890 * BLOCK);
    }
}

#[test]
fn a_delta_of_live_memory_alone_names_a_stack_that_is_gone() {
    let live = |service: &Service| {
        let mut heap = Profile::new(Metric::live_heap());
        heap.merge(&service.heap(usize::MAX), &Metric::live_heap(), &[]);
        heap
    };
    let mut service = Service::default();
    (0..300).for_each(|stack| service.allocate(stack, 9, 1 + i64::from(stack > 0)));
    let before = Baseline::new(&live(&service));
    service.ledger.remove(&0);
    service.allocate(1, 4, 4);
    let change = before.change_to(live(&service));
    assert_eq!([value_of(&change, 0, 1), value_of(&change, 1, 1)], [-BLOCK, 4 * BLOCK]);
    assert_eq!(change.samples.len(), 2);
}
